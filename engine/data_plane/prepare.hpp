#pragma once

#include "engine/data_plane/client_call.hpp"

namespace kvroute {

// What to send to one worker.
struct Prepared {
  std::optional<ApiError> error;  // If set, nothing is sent.
  std::string target;
  std::string headers;
  std::optional<std::string> body;  // Nothing for the client's own.
  bool streamed = false;
  bool prompt_changed = false;  // The worker gets more or less than was booked.
  std::string notes;            // Response headers that tell the client what was done.
};

// Whether a client's credentials are passed on to this worker.
bool gets_clients_key(const WorkerSpec& worker, const Config& config);

// Fetches and injects knowledge as the gate allowed, and puts the request in the form that the worker takes.
io::Task<Prepared> prepare(ClientCall& call, const Placement& placement);

}  // namespace kvroute
