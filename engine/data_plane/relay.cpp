#include "engine/data_plane/relay.hpp"

#include "engine/data_plane/stream_opening.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {
namespace {

using io::Fault;

constexpr std::size_t kMaxHeldBytes = 1 << 20;

Outcome outcome_of(unsigned status) {
  if (status < 400) return Outcome::ok;
  return status < 500 ? Outcome::refused : Outcome::failed;
}

std::uint32_t events_in(std::string_view piece) {
  std::uint32_t count = 0;
  for (std::size_t at = piece.find("data: {"); at != std::string_view::npos; at = piece.find("data: {", at + 1))
    ++count;
  return count;
}

bool is_open_event_stream(const http::Head& head) {
  return !head.content_length &&
         ascii_lower(head.headers.find("content-type").value_or("")).starts_with("text/event-stream");
}

// Such a stream's end looks like its worker's death, unless it comes between two events.
bool ended_by_closing(http::Client::Reply& reply) {
  const http::Head& head = reply.reader().head();
  return reply.socket().fault() == Fault::closed && !head.headers.find("transfer-encoding") &&
         is_open_event_stream(head);
}

// In the shape that the route's clients raise on.
std::string error_event(const ApiError& error, Endpoint endpoint) {
  const std::string body = error.response().body;
  if (endpoint != Endpoint::messages && endpoint != Endpoint::responses) return "data: " + body + "\n\n";
  return "event: error\ndata: {\"type\":\"error\"," + body.substr(1) + "\n\n";
}

}  // namespace

bool is_routers_header(std::string_view name) {
  return equals_ignoring_case(name, "x-request-id") || equals_ignoring_case(name.substr(0, 10), "x-kvroute-");
}

ApiError worker_error(const WorkerSpec& worker, Fault fault) {
  const std::string message = fmt::format("The worker '{}' {}.", worker.id, io::describe(fault));
  if (fault == Fault::timeout) return {504, "worker_timeout", message};
  return {502, io::never_connected(fault) ? "worker_unreachable" : "worker_failed", message};
}

io::Task<Fault> Relay::open() {
  http::Reader& reader = reply_.reader();
  Fault fault = reader.take_body(piece_);
  while (fault == Fault::none && !reader.done() && piece_.size() < (streamed_ ? 1 : kMaxHeldBytes))
    fault = co_await reader.read_some(piece_);
  co_return piece_.empty() && ended_by_closing(reply_) ? Fault::closed : fault;
}

io::Task<bool> Relay::run(std::string_view router_headers) {
  http::Reader& reader = reply_.reader();
  io::Socket& upstream = reply_.socket();
  const http::Head& head = reader.head();
  Outcome outcome = outcome_of(head.status);
  {
    std::string headers;
    head.headers.forward(headers, is_routers_header);
    call_.exchange.begin(head.status, head.reason, headers.append(router_headers), head.content_length);
  }

  StreamOpening opening;
  Fault fault = Fault::none;
  while (fault == Fault::none) {
    if (streamed_) {
      upstream.expire_at(kNever);  // The time that the client takes is not the worker's.
      const StreamOpening::Kind opened = outcome == Outcome::ok ? opening.take(piece_) : StreamOpening::Kind::not_yet;
      if (opened == StreamOpening::Kind::token) lease_.first_token();
      if (opened == StreamOpening::Kind::error) outcome = Outcome::failed;
      if (call_.services.recorder != nullptr) events_ += events_in(piece_);
    }
    const bool last = reader.done();
    usage_.take(piece_);
    if (last || usage_.at_end_of_events()) lease_.finish(outcome, usage_.usage());
    const bool sent = co_await call_.exchange.send(piece_, last);
    if (last || !sent) co_return sent;
    piece_.clear();
    if (streamed_) upstream.expire_at(io::now() + call_.config.timeouts.idle);
    fault = co_await reader.read_some(piece_);
    if (ended_by_closing(reply_) && !usage_.between_events()) fault = Fault::closed;
  }
  if (fault != Fault::cancelled) co_await end_with_error(fault);
  co_return usage_.at_end_of_events();
}

// What is not an event stream is cut off, which is all that HTTP has to say it with.
io::Task<> Relay::end_with_error(Fault fault) {
  lease_.finish(Outcome::failed, {}, true);
  piece_.clear();
  if (!usage_.at_end_of_events()) {
    log::warn("worker {} {} in the middle of a reply", worker_.id, io::describe(fault));
    piece_ = (usage_.between_events() ? "" : "\n\n") + error_event(worker_error(worker_, fault), call_.endpoint);
  }
  if (is_open_event_stream(reply_.reader().head())) co_await call_.exchange.send(piece_, true);
}

Usage Relay::usage() const {
  Usage usage = usage_.usage();
  if (!usage.output_tokens && events_ != 0) usage.output_tokens = events_;
  return usage;
}

}  // namespace kvroute
