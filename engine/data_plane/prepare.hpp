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
  std::string notes;  // Response headers that tell the client what was done.
};

// Fetches and injects knowledge as the gate allowed, and puts the request in the form that the worker takes.
io::Task<Prepared> prepare(ClientCall& call, const Placement& placement);

}  // namespace kvroute
