#include "engine/data_plane/relay.hpp"

#include "base/text.hpp"

namespace kvroute {
namespace {

using io::Fault;

constexpr std::size_t kMaxHeldBytes = 1 << 20;
// Of one event, and of all ahead of the first token. One can hold the log-probabilities of a whole prompt.
constexpr std::size_t kMaxEventBytes = 64 << 20;

}  // namespace

bool is_routers_header(std::string_view name) {
  return equals_ignoring_case(name, "x-request-id") || equals_ignoring_case(name.substr(0, 10), "x-kvroute-");
}

ApiError worker_error(const WorkerSpec& worker, Fault fault) {
  const std::string message = fmt::format("The worker '{}' {}.", worker.id, io::describe(fault));
  if (fault == Fault::timeout) return {504, "worker_timeout", message};
  return {502, io::never_connected(fault) ? "worker_unreachable" : "worker_failed", message};
}

Relay::Relay(ClientCall& call, http::Client::Reply& reply, Reservation& reservation, const WorkerSpec& worker,
             bool streamed)
    : call_(call), reply_(reply), reservation_(reservation), worker_(worker), whole_(call.route.api) {
  const http::Head& head = reply.reader().head();
  const std::string_view type = head.headers.find("content-type").value_or("");
  if (head.status < 300 && starts_ignoring_case(type, "text/event-stream") && !head.headers.find("content-encoding"))
    events_.emplace(call.route.api);
  flows_ = events_ || (!head.content_length && (streamed || starts_ignoring_case(type, "audio/")));
}

// Follows each read, with that read's result.
Fault Relay::decode(Fault fault) {
  if (!events_) return fault;
  events_->decode();
  if (fault != Fault::none) return fault;
  // A reply that ends where its connection does looks the same as its worker's death, but for what its events say.
  if (reply_.reader().done())
    return events_->decode_end(reply_.socket().fault() == Fault::none) ? fault : Fault::closed;
  return events_->buffer().size() > kMaxEventBytes ? Fault::too_large : fault;
}

io::Task<Fault> Relay::open() {
  http::Reader& reader = reply_.reader();
  const auto has_begun = [this] {
    if (!events_) return piece_.size() >= (flows_ ? 1 : kMaxHeldBytes);
    return events_->token_events() != 0 || events_->has_ended() || events_->error();
  };
  const Timeouts& timeouts = call_.config.timeouts;
  const Time give_up_at = io::now() + timeouts.reply;
  Fault fault = decode(reader.take_body(buffer()));
  while (fault == Fault::none && !reader.done() && !has_begun()) {
    // Progress reports and keep-alives show that the worker is at work.
    if (events_ && !buffer().empty()) reply_.socket().expire_at(std::min(io::now() + timeouts.first_byte, give_up_at));
    const Fault read = co_await reader.read_some(buffer());
    fault = decode(read);
  }
  if (!events_) whole_.take(piece_);
  // A stream that has begun and broken in one read is treated like one that took two.
  if (events_ && has_begun() && fault != Fault::cancelled) pending_fault_ = std::exchange(fault, Fault::none);
  co_return fault;
}

const StreamError* Relay::early_failure() const {
  if (!events_ || !events_->error() || events_->token_events() != 0) return nullptr;
  return events_->error()->is_clients_fault() ? nullptr : &*events_->error();
}

Outcome Relay::outcome() const {
  if (events_ && events_->error()) return events_->error()->is_clients_fault() ? Outcome::refused : Outcome::failed;
  const unsigned status = reply_.reader().head().status;
  if (status < 400) return Outcome::ok;
  return status < 500 ? Outcome::refused : Outcome::failed;
}

ReplyFacts Relay::facts() const {
  if (!events_) return whole_.facts();
  ReplyFacts facts = events_->facts();
  if (!facts.usage.output_tokens && events_->token_events() != 0) facts.usage.output_tokens = events_->token_events();
  return facts;
}

void Relay::finish(Outcome outcome, bool blamed) {
  reservation_.finish(outcome, events_ ? events_->facts().usage : whole_.facts().usage, blamed);
}

io::Task<bool> Relay::run(std::string_view router_headers, const std::function<void(const ReplyFacts&)>& on_success) {
  http::Reader& reader = reply_.reader();
  io::Socket& upstream = reply_.socket();
  const http::Head& head = reader.head();
  {
    std::string headers;
    head.headers.forward(headers, is_routers_header);
    call_.exchange.begin(head.status, head.reason, headers.append(router_headers),
                         events_ ? std::nullopt : head.content_length);
  }
  if (events_ ? events_->token_events() != 0 : flows_ && outcome() == Outcome::ok) reservation_.first_token();

  bool finished = false;
  for (Fault fault = pending_fault_;;) {
    if (flows_) upstream.expire_at(kNever);  // The time that the client takes is not the worker's.
    const bool last = fault == Fault::none && reader.done();
    if (!finished && (last || (events_ && (events_->has_ended() || events_->error())))) {
      finished = true;
      if (outcome() == Outcome::ok && on_success) on_success(facts());
      finish(outcome(), events_ && outcome() == Outcome::failed);
    }
    const std::string_view ready = events_ ? events_->events() : piece_;
    bool sent = true;
    if (last || !ready.empty()) sent = co_await call_.exchange.send(ready, last);
    if (!sent) finish(Outcome::cancelled, false);
    if (last || !sent) co_return sent && (!events_ || !events_->error());
    if (fault != Fault::none) co_return co_await end_with_error(fault);

    piece_.clear();
    if (events_) events_->drop_events();
    if (flows_) upstream.expire_at(io::now() + call_.config.timeouts.idle);
    const Fault read = co_await reader.read_some(buffer());
    fault = decode(read);
    whole_.take(piece_);
  }
}

// Half an event is never delivered. What is not an event stream is cut off, which is all that HTTP has to say it with.
io::Task<bool> Relay::end_with_error(Fault fault) {
  const bool was_over = events_ && (events_->has_ended() || events_->error());
  if (fault == Fault::cancelled) {
    finish(Outcome::cancelled, false);
  } else {
    finish(Outcome::failed, true);
    if (!was_over) log::warn("worker {} {} in the middle of a reply", worker_.id, io::describe(fault));
    if (events_) {
      piece_ = was_over ? "" : events_->error_events(worker_error(worker_, fault));
      co_await call_.exchange.send(piece_, true);
    }
  }
  co_return was_over && !events_->error();
}

}  // namespace kvroute
