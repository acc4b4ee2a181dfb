#include "engine/pipeline/relay.hpp"

#include "base/text.hpp"
#include "engine/pipeline/budget.hpp"
#include "engine/probes/weight_signs.hpp"

namespace kvroute {
namespace {

using io::Fault;

constexpr std::size_t kMaxHeldBytes = 1 << 20;
// Of one event, and of all ahead of the first token. One can hold the log-probabilities of a whole prompt.
constexpr std::size_t kMaxEventBytes = 64 << 20;

// Measures a stream's time for a token, over two seconds and three tokens at least. The longest wait is left out, since
// an engine is silent while it holds a tool call back.
class PaceMeter {
 public:
  explicit PaceMeter(std::uint32_t tokens) : tokens_(tokens) {}

  std::optional<Duration> add(Duration waited, std::uint32_t tokens_so_far) {
    waited_ += waited;
    longest_ = std::max(longest_, waited);
    const std::uint32_t tokens = tokens_so_far - tokens_;
    if (waited_ < std::chrono::seconds(2) || tokens < 3) return std::nullopt;
    const Duration per_token = (waited_ - longest_) / (tokens - 1);
    *this = PaceMeter(tokens_so_far);
    return per_token;
  }

 private:
  std::uint32_t tokens_;
  Duration waited_{}, longest_{};
};

}  // namespace

bool is_routers_header(std::string_view name, const Config& config) {
  return equals_ignoring_case(name, "x-request-id") || starts_ignoring_case(name, "x-kvroute-") ||
         (!config.cors_origins.empty() && starts_ignoring_case(name, "access-control-"));
}

ApiError shutdown_error() { return {503, "shutting_down", "The router has stopped before the reply was complete."}; }

ApiError abort_error(const WorkerSpec& worker) {
  return {503, "worker_aborted",
          fmt::format("The worker '{}' has aborted the reply, as it does when it is paused or stopped.", worker.id)};
}

ApiError worker_error(const WorkerSpec& worker, Fault fault) {
  const std::string message = fmt::format("The worker '{}' {}.", worker.id, io::describe(fault));
  if (fault == Fault::timeout) return {504, "worker_timeout", message};
  return {502, io::never_connected(fault) ? "worker_unreachable" : "worker_failed", message};
}

Relay::Relay(Transaction& txn, const Leg& leg, std::shared_ptr<http::Inbound> reply, bool streamed)
    : txn_(txn),
      worker_(leg.worker),
      reply_(std::move(reply)),
      whole_(txn.route.api),
      engine_(leg.engine),
      version_route_(leg.version_route),
      aborts_before_(leg.aborts) {
  const http::Head& head = reply_->head();
  const std::string_view type = head.headers.find("content-type").value_or("");
  if (head.status < 300 && starts_ignoring_case(type, "text/event-stream") && !head.headers.find("content-encoding")) {
    if (txn.resumption) part_ = txn.resumption->make_part();
    const bool is_engine = leg.kind != LegKind::proxied;
    events_.emplace(txn.route.api, part_.get(),
                    StreamDecoder::Options{.hides_usage = is_engine && txn.hides_usage(),
                                           .hides_running_usage = is_engine && txn.adds_running_usage(engine_),
                                           .needs_some_input = txn.route.api == Api::messages &&
                                                               txn.program() == ClientProgram::claude_code,
                                           .counts_text = txn.is_metered,
                                           .is_break = [this](Cut cut) { return is_break(cut); }});
  }
  may_hide_abort_ = !version_route_.empty() && head.status < 300 && txn.route.writes_tokens() &&
                    engine_with_version_route(version_route_).hides_aborts_in.have(txn.route.api);
  flows_ = events_ || (!head.content_length && (streamed || starts_ignoring_case(type, "audio/")));
}

// An abort that the client has asked for is none, and trainers want what has been written.
bool Relay::is_break(Cut cut) const {
  const Route& route = txn_.route;
  if (cut == Cut::none || (cut == Cut::unexplained && !engine_kind(engine_).leaves_aborts_unexplained) ||
      !route.writes_tokens())
    return false;
  return cut == Cut::failed ||
         (!route.is_token_level && !txn_.config.resume.passes_aborts && !txn_.scan.is_background && !txn_.is_aborted &&
          !txn_.services.accounts.aborts.has_named(txn_.who.name, facts().response_id, txn_.arrived));
}

// Follows each read, with that read's result.
Fault Relay::decode(Fault fault) {
  if (events_) fault = decode_events(fault);
  if (!events_) whole_.take(std::string_view(piece_).substr(std::exchange(decoded_, piece_.size())));
  const bool is_at_end = !events_ && fault == Fault::none && reply_->done() && status_ < 300;
  if (events_ ? !events_->is_cut() : !is_at_end || !is_break(whole_.facts().cut)) return fault;
  has_failed_ = facts().cut == Cut::failed;
  is_aborted_ = !has_failed_;
  return Fault::closed;
}

io::Task<> Relay::look_for_hidden_abort(io::Cancel& cancel) {
  may_hide_abort_ = false;
  if (has_error_event() || !is_break(Cut::aborted)) co_return;
  is_aborted_ = co_await has_paused_and_aborted(txn_.client, *worker_, version_route_, aborts_before_, cancel);
  if (!is_aborted_) co_return;
  if (events_) events_->revoke_end();
  fault_ = Fault::closed;
}

Fault Relay::decode_events(Fault fault) {
  events_->decode();
  // A reply that ends where its connection does looks the same as its worker's death, but for what its events say.
  if (fault == Fault::none && reply_->done()) {
    const bool is_whole = events_->decode_end(!reply_->has_ended_by_closing());
    const bool lacks_end = part_ && part_->is_kept() && !part_->whole().has_finish_reason && !is_over();
    if (!is_whole || lacks_end || (part_ && part_->is_on_trial())) return Fault::closed;
  }
  if (part_ && part_->is_cut()) return Fault::closed;
  if (fault != Fault::none || reply_->done()) return fault;
  return events_->buffer().size() > kMaxEventBytes ? Fault::too_large : fault;
}

io::Task<Fault> Relay::open(io::Cancel& cancel, Time first_token_by) {
  const io::Cancel::Scope scope(&cancel, [this] { reply_->close(Fault::cancelled); });
  const auto has_begun = [this] {
    if (!events_) return piece_.size() >= (flows_ ? 1 : kMaxHeldBytes);
    if (part_ && (part_->is_on_trial() || part_->has_strayed())) return false;
    return events_->token_events() != 0 || is_over();
  };
  const Timeouts& timeouts = txn_.config.timeouts;
  const Time give_up_at = std::min(io::now() + timeouts.reply, first_token_by);
  // A reply that is not a stream has its head only once it is written.
  if (!flows_ && first_token_by != kNever) reply_->expire_at(io::now() + timeouts.reply);
  Fault fault = decode(reply_->take_body(buffer()));
  while (fault == Fault::none && !reply_->done() && !has_begun()) {
    // Progress reports and keep-alives show that the worker is at work.
    if (events_ && !buffer().empty()) reply_->expire_at(std::min(io::now() + timeouts.first_byte, give_up_at));
    const Fault read = co_await reply_->read_some(buffer());
    fault = decode(read);
  }
  if (may_hide_abort_ && !events_ && fault == Fault::none && reply_->done()) {
    co_await look_for_hidden_abort(cancel);
    fault = fault_;
  }
  // A stream that has begun and broken in one read is treated like one that took two.
  if (events_ && has_begun() && fault != Fault::cancelled) fault_ = std::exchange(fault, Fault::none);
  co_return fault;
}

const StreamError* Relay::early_error() const {
  return events_ && events_->error() && events_->token_events() == 0 ? &*events_->error() : nullptr;
}

Outcome Relay::outcome() const {
  if (events_ && events_->error()) return events_->error()->is_clients_fault() ? Outcome::refused : Outcome::failed;
  if (status_ < 400) return Outcome::ok;
  return status_ < 500 ? Outcome::refused : Outcome::failed;
}

ReplyFacts Relay::facts() const {
  if (!events_) return whole_.facts();
  ReplyFacts facts = events_->facts();
  if (!facts.usage.output_tokens && events_->token_events() != 0) facts.usage.output_tokens = events_->written_tokens();
  return facts;
}

io::Task<> Relay::pump(Until until, io::Cancel& cancel, Reservation* reservation) {
  const io::Cancel::Scope scope(&cancel, [this] {
    reply_->close(Fault::cancelled);
    if (txn_.exchange.cancel.requested()) txn_.exchange.abandon();
  });
  PaceMeter pace(events_ ? events_->token_events() : 0);
  while (!has_client_left_) {
    if (flows_) reply_->expire_at(kNever);  // The time that the client takes is not the worker's.
    const bool is_last = is_read_whole();
    if (until == Until::end_is_next && (is_last || is_over())) co_return;
    if (part_ && (is_last || is_over())) part_->release();
    const std::string_view ready = events_ ? held_events() : piece_;
    const bool has_event =
        events_ && ready.find("data:") != std::string_view::npos;  // Not every client heeds a comment.
    if (is_last || !ready.empty()) {
      const bool is_sent = co_await txn_.exchange.send(ready, is_last);
      has_client_left_ = !is_sent;
    }
    piece_.clear();
    decoded_ = 0;
    if (events_) events_->drop_events();
    if (part_) part_->output().clear();
    if (is_last || has_client_left_ || fault_ != Fault::none) co_return;

    txn_.relayed_at = io::now();
    if (has_event) txn_.silent_since = txn_.relayed_at;
    if (flows_) reply_->expire_at(txn_.relayed_at + txn_.config.timeouts.idle);
    const Fault read = co_await reply_->read_some(buffer());
    const Duration waited = io::now() - txn_.relayed_at;
    txn_.summary.longest_silence = std::max(txn_.summary.longest_silence, waited);
    fault_ = decode(read);
    if (events_) charge_for_written(txn_, inherited_tokens_ + events_->written_tokens());
    if (part_) txn_.resumption->account(*part_);
    if (!events_ || reservation == nullptr || fault_ != Fault::none) continue;
    if (const auto per_token = pace.add(waited, events_->token_events())) reservation->note_pace(*per_token);
  }
}

io::Task<> Relay::send_all_but_end(std::string router_headers, Reservation& reservation) {
  txn_.is_relaying = true;
  if (part_) {
    txn_.resumption->account(*part_);
  } else {
    txn_.let_request_go();
  }
  if (txn_.exchange.status() == 0) {
    const http::Head& head = reply_->head();
    std::string headers = std::move(router_headers);
    head.headers.forward(headers, [this](std::string_view name) { return is_routers_header(name, txn_.config); });
    // Or nginx would hold the stream back until its buffer is full.
    if (flows_ && !head.headers.find("x-accel-buffering")) http::add_header(headers, "X-Accel-Buffering", "no");
    txn_.exchange.begin(status_, head.reason, headers, events_ ? std::nullopt : head.content_length);
  }
  if (events_ ? events_->token_events() != 0 : flows_ && outcome() == Outcome::ok) reservation.first_token();
  if (!is_read_whole()) co_await pump(Until::end_is_next, reservation.cancel, &reservation);
  if (may_hide_abort_ && (is_read_whole() || is_over())) {
    co_await look_for_hidden_abort(reservation.cancel);
    if (is_aborted_) co_await pump(Until::end_is_next, reservation.cancel);
  }
  if (fault_ == Fault::cancelled && reservation.is_worker_frozen && !txn_.cancel.requested()) fault_ = Fault::timeout;

  result_.usage = events_ ? events_->facts().usage : whole_.facts().usage;
  if (events_) result_.usage.token_events = events_->token_events();
  result_.usage.counts_steps = !txn_.exchange.was_held_up() && txn_.scan.replies() <= 1;

  if (is_read_whole() || is_over()) {
    result_.outcome = outcome();
    if (events_ && outcome() == Outcome::failed) result_.blame = Blame::worker;
  } else if (!has_client_left_ && fault_ != Fault::cancelled) {
    note_break();
  }
  reservation.result = result_;
}

void Relay::note_break() {
  result_.outcome = Outcome::failed;
  result_.blame = is_aborted_ ? Blame::nobody : Blame::worker;
  // A gateway stops reading from the worker while the client is slow, which to us is the same silence.
  if (fault_ == Fault::timeout && txn_.has_one_choice()) result_.blame = Blame::unknown;
  log::warn("worker {} {} in the middle of a reply", worker_->id, is_aborted_ ? "has aborted" : io::describe(fault_));
  const bool lacks_no_token = part_ && part_->is_kept() && part_->whole().has_finish_reason;
  if (!part_ || !(lacks_no_token || txn_.resumption->is_possible())) return;
  reply_->close(fault_);
  closing_events_ = txn_.resumption->after_break(*part_);
  awaits_continuation_ = !closing_events_;
}

bool Relay::is_whole() const {
  if (has_error_event() || result_.outcome == Outcome::cancelled) return false;
  return closing_events_ || fault_ == Fault::none || is_over();
}

// Half an event is never delivered. What is not an event stream is cut off, which is all that HTTP has to say it with.
io::Task<> Relay::send_end() {
  co_await pump(Until::end_is_sent, txn_.cancel);
  if (has_client_left_) co_return;
  if (closing_events_) {
    co_await txn_.exchange.send(*closing_events_, true);
  } else if (events_ && fault_ != Fault::none && (fault_ != Fault::cancelled || txn_.is_cut_off)) {
    ApiError error = is_aborted_ ? abort_error(*worker_) : worker_error(*worker_, fault_);
    if (txn_.is_cut_off) error = shutdown_error();
    ReplyFacts seen = events_->facts();
    if (part_)
      std::tie(seen.response_id, seen.next_sequence) = std::tie(part_->whole().id, part_->whole().next_sequence);
    const LateError end = is_over() ? LateError() : late_error(txn_.program(), txn_.route.api, std::move(error), seen);
    co_await txn_.exchange.send(end.events, !end.is_cut_off);
  }
}

}  // namespace kvroute
