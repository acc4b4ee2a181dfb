#pragma once

#include "engine/data_plane/client_call.hpp"

namespace kvroute {

// The way of one scanned request: retrieve, decide and book, prepare, call the worker, relay its reply.
class Forwarding {
 public:
  explicit Forwarding(ClientCall& call) : call_(call) {}

  // Answers the client, with the worker's reply or with an error.
  io::Task<> run();

 private:
  struct Attempt {
    std::optional<ApiError> error;
    bool worth_retrying = false;
  };

  io::Task<> retrieve();
  io::Task<std::optional<ApiError>> try_workers();
  io::Task<Attempt> attempt(const Placement& placement);
  Attempt failed(const Placement& placement, io::Fault fault);

  ClientCall& call_;
  std::string notes_;              // The router's response headers.
  std::size_t lasting_notes_ = 0;  // The bytes of those that no attempt changes.
};

}  // namespace kvroute
