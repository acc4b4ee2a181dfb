#pragma once

#include "engine/data_plane/client_call.hpp"
#include "engine/data_plane/usage_reader.hpp"

namespace kvroute {

// Passes a worker's reply on to the client, each piece as it arrives. The next piece is not read until the client has
// taken the last, so a slow client slows the worker instead of filling a buffer.
class Relay {
 public:
  Relay(ClientCall& call, http::Client::Reply& reply, Lease& lease, const WorkerSpec& worker, bool streamed)
      : call_(call), reply_(reply), lease_(lease), worker_(worker), streamed_(streamed) {}

  // Reads a stream's first bytes, or up to 1 MiB of another reply, and sends nothing. Engines send a stream's head long
  // before its first token, and one that dies in between can still be replaced.
  io::Task<io::Fault> open();
  std::string_view opening() const { return piece_; }

  // Finishes the lease before the client has the last byte, so that the client's next request sees it gone. Returns
  // whether the client got all of the reply.
  io::Task<bool> run(std::string_view router_headers);
  // Where the worker gave no count, a stream's events stand for its tokens if traffic is being recorded.
  Usage usage() const;

 private:
  io::Task<> end_with_error(io::Fault fault);

  ClientCall& call_;
  http::Client::Reply& reply_;
  Lease& lease_;
  const WorkerSpec& worker_;
  bool streamed_;
  std::string piece_;
  UsageReader usage_;
  std::uint32_t events_ = 0;
};

// Whether a worker's header would clash with one of ours.
bool is_routers_header(std::string_view name);

ApiError worker_error(const WorkerSpec& worker, io::Fault fault);

}  // namespace kvroute
