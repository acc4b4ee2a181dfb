// The call to a worker whose reply is for the client, and what follows from each way in which it can fail.
#pragma once

#include "engine/pipeline/flow.hpp"

namespace kvroute {

struct WorkerCall {
  std::optional<ApiError> error;  // If set, nothing is sent.
  std::string_view method = "POST";
  std::string target;
  std::string headers;
  std::optional<std::string> body;  // Nothing for the client's own.
  bool streamed = false;
  bool prompt_changed = false;  // The worker gets more or less than was booked.
};

// Whether a client's credentials are passed on to this worker.
bool gets_clients_key(const WorkerSpec& worker, const Config& config);

// Adds the request's id and the worker's key to `call`, and empties it once a reply has begun.
io::Task<Next> call_and_relay(Session& session, Reservation& reservation, WorkerCall& call, ReplySink& sink);

}  // namespace kvroute
