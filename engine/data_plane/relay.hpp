#pragma once

#include "engine/config/config.hpp"
#include "engine/http/client.hpp"
#include "engine/http/server.hpp"
#include "engine/runtime/shared_router.hpp"

namespace kvroute {

// Passes a worker's reply on to the client, each piece as it arrives. The next piece is not read until the client has
// taken the last, so a slow client slows the worker instead of filling a buffer.
struct Relay {
  http::Exchange& exchange;
  http::Client::Reply& reply;
  Lease& lease;
  const WorkerSpec& worker;
  std::string_view router_headers;
  bool streamed;
  Duration idle_timeout;

  // Finishes the lease before the client has the last byte, so that the client's next request sees it gone.
  io::Task<> run();
};

}  // namespace kvroute
