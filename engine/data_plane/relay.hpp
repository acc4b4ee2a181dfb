#pragma once

#include "engine/data_plane/client_call.hpp"
#include "engine/protocol/stream_decoder.hpp"
#include "engine/protocol/whole_reply_decoder.hpp"

namespace kvroute {

// Passes a worker's reply on to the client as it arrives: a stream of events in whole events, and anything else in
// pieces. The next piece is not read until the client has taken the last, so a slow client slows the worker instead of
// filling a buffer.
class Relay {
 public:
  // `streamed` is whether the worker was asked for a stream.
  Relay(ClientCall& call, http::Client::Reply& reply, Reservation& reservation, const WorkerSpec& worker,
        bool streamed);

  // Reads a stream up to its first token, or up to 1 MiB of another reply, and sends nothing. Engines open a stream
  // long before its first token, and one that fails in between can still be replaced.
  io::Task<io::Fault> open();
  // After open(): a failure of the worker's own that it has reported ahead of any token.
  const StreamError* early_failure() const;
  bool has_error_event() const { return events_ && events_->error(); }
  std::string_view held_events() const { return events_->events(); }

  // Returns whether the client got all of the reply. Before the client has its end, this finishes the reservation and
  // calls `on_success`, so that the client's next request sees the effects of both.
  io::Task<bool> run(std::string_view router_headers, const std::function<void(const ReplyFacts&)>& on_success);
  // Where the worker gave no count of its output, a stream's events stand for its tokens.
  ReplyFacts facts() const;

 private:
  std::string& buffer() { return events_ ? events_->buffer() : piece_; }
  io::Fault decode(io::Fault fault);
  Outcome outcome() const;
  void finish(Outcome outcome, bool blamed);
  io::Task<bool> end_with_error(io::Fault fault);

  ClientCall& call_;
  http::Client::Reply& reply_;
  Reservation& reservation_;
  const WorkerSpec& worker_;
  bool flows_;                           // Its pieces come over time, and are not held.
  std::optional<StreamDecoder> events_;  // If it is a stream of events. Otherwise the next two are used.
  std::string piece_;
  WholeReplyDecoder whole_;
  io::Fault pending_fault_ = io::Fault::none;  // One that open() met after the stream had begun.
};

// Whether a worker's header would clash with one of ours.
bool is_routers_header(std::string_view name);

ApiError worker_error(const WorkerSpec& worker, io::Fault fault);

}  // namespace kvroute
