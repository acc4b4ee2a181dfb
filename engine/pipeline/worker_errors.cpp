#include "engine/pipeline/worker_errors.hpp"

#include "base/text.hpp"
#include "engine/pipeline/context_fit.hpp"
#include "engine/pipeline/retries.hpp"
#include "engine/pipeline/upstream.hpp"

namespace kvroute {
namespace {

using io::Fault;
using Cause = ReplySink::Cause;

constexpr std::size_t kMaxErrorBytes = 1 << 20;
constexpr std::size_t kMostLackingWorkers = 1024;  // That one request is shown to.
// A refusal for the prompt's length is short. A longer 400 echoes the body, and goes straight to the client.
constexpr std::size_t kMaxLengthErrorBytes = 16 << 10;
constexpr std::chrono::milliseconds kShortestPause(500), kLongestPause(5000);

bool is_workers_failure(unsigned status) { return status >= 502 && status <= 504; }

// A short pause, since a worker that is passed over loses its conversations' cache hits.
Duration pause_after_429(const http::Head& reply) {
  const double asked_s = parse_number(reply.headers.find("retry-after").value_or("")).value_or(0);
  return from_seconds(std::clamp(asked_s, to_seconds(kShortestPause), to_seconds(kLongestPause)));
}

bool lacks_prefill_leg(const Leg& leg) { return leg.kind == LegKind::whole && leg.worker->needs_prefill_leg(); }

// A client could get such an answer from any worker with another method, or with a path in a spelling of its own.
bool may_lack_route(const Transaction& txn, const Leg& leg, unsigned status) {
  const http::Head& head = txn.exchange.head;
  return (status == 404 || status == 405 || status == 501) && txn.scan.request.generates && head.method == "POST" &&
         head.path() == path_of(txn.route.api) && !txn.scan.request.stored_response && !leg.guessed_adapter &&
         leg.kind != LegKind::proxied && txn.lacking_workers < kMostLackingWorkers;
}

Next after_lack_of_route(Transaction& txn, const Leg& leg) {
  txn.services.dispatcher.update(leg.handle, update::LacksApi{txn.route.api});
  txn.scan.request.has_met_lack = true;
  ++txn.lacking_workers;
  return Next::amend;
}

// It may be about this client alone, so the worker is passed over only if another serves the request.
Next after_busy(Transaction& txn, Reservation& reservation, Duration pause) {
  reservation.result = {Outcome::refused, Blame::unknown};
  txn.busy.emplace_back(reservation.leg.handle, pause);
  return txn.scan.request.stored_response ? Next::stop : Next::retry_if_sound;
}

// Of a request that got 401 or 404, where no second worker can be asked. One client's wrong key or model must not put
// workers aside.
bool would_others_take_it(const Transaction& txn, const Leg& leg, unsigned status) {
  const http::Head& head = txn.exchange.head;
  if (status == 404) return !leg.model.empty() && head.path() == path_of(txn.route.api);
  return !gets_clients_key(*leg.worker, txn.config) || txn.services.accepted_keys.has(head.headers);
}

// Engines give these with all sorts of statuses, and in a stream as an event. Nothing for any other message.
std::optional<Next> after_known_words(Transaction& txn, Reservation& reservation, unsigned status,
                                      std::string_view message, ReplySink& sink) {
  const Leg& leg = reservation.leg;
  if (is_busy(txn, leg, status, message)) return after_full_or_paused(txn, reservation, sink);
  if (lacks_prefill_leg(leg) && message.find("bootstrap") != std::string_view::npos) {
    reservation.result = {Outcome::refused};
    sink.keep_fallback(ApiError{503, "no_prefill_worker",
                                "No prefill worker can serve this request, and the decode workers need one."});
    return Next::retry_if_sound;
  }
  if (!learn_local_ranks(txn, *leg.worker, message)) return std::nullopt;
  reservation.result = {Outcome::refused};
  if (txn.has_one_choice())
    sink.keep_fallback(ApiError{503, "worker_failed", "The worker has refused its rank. Send the request again."});
  return Next::amend;
}

}  // namespace

bool is_busy(const Transaction& txn, const Leg& leg, unsigned status, std::string_view message) {
  return says_busy(message) || (status == 503 && engine_kind(leg.engine).hides_busy_words_in.have(txn.route.api));
}

Next after_full_or_paused(Transaction& txn, Reservation& reservation, ReplySink& sink) {
  const std::string message = fmt::format("The worker '{}' is full or paused.", reservation.leg.worker->id);
  sink.keep_fallback(ApiError{503, "worker_busy", message}, Cause::outage);
  return after_busy(txn, reservation, kShortestPause);
}

bool learn_local_ranks(Transaction& txn, const WorkerSpec& worker, std::string_view message) {
  if (worker.rank_for_header() == worker.local_rank || !says_no_such_rank(message, worker.rank_for_header()))
    return false;
  txn.services.dispatcher.with([&](Router& router, Time now) {
    for (const Worker* each : router.registry().workers().all()) {
      if (each->spec->url == worker.url) router.update(each->handle, update::LocalRank{}, now);
    }
  });
  return true;
}

bool may_go_elsewhere(const Transaction& txn, const Leg& leg, const http::Head& reply) {
  const unsigned status = reply.status;
  if (txn.has_one_choice() && txn.exchange.gateway->has_failed_itself()) return false;
  if (status == 429 || status == 500) return txn.scan.request.has_prefill && reply.content_length <= kMaxErrorBytes;
  if (status == 400) {
    const bool may_mend = leg.max_length != kNoLengthLimit || leg.worker->rank || is_known(leg.engine) ||
                          lacks_prefill_leg(leg) || (txn.rule != nullptr && !txn.rule->fallback.empty()) ||
                          txn.program() != ClientProgram::other;
    return may_mend && reply.content_length <= kMaxLengthErrorBytes;
  }
  return is_workers_failure(status) || status == 401 || status == 404 || may_lack_route(txn, leg, status);
}

void note_suspect(Transaction& txn, Reservation& reservation) {
  reservation.result = {Outcome::failed, Blame::unknown};
  txn.suspects.push_back(reservation.leg.handle);
  note_breakage(txn, reservation.leg);
}

io::Task<Next> after_error_status(Transaction& txn, Reservation& reservation, http::Inbound& reply, ReplySink& sink) {
  Request& request = txn.scan.request;
  const Leg& leg = reservation.leg;
  const http::Head& head = reply.head();
  http::Response response{.status = head.status,
                          .content_type = head.headers.find("content-type").value_or("text/plain")};
  const io::Cancel::Scope scope(&reservation.cancel, [&reply] { reply.close(Fault::cancelled); });
  const Fault fault = co_await reply.read_all(response.body, kMaxErrorBytes);
  if (fault != Fault::none) co_return after_fault(txn, reservation, fault, sink);
  const bool is_failure = is_workers_failure(head.status);
  reservation.result = is_failure ? LegResult{Outcome::failed, Blame::worker} : LegResult{Outcome::refused};
  if (may_lack_route(txn, leg, head.status) && says_no_route(response.body, request.api)) {
    if (txn.has_one_choice()) sink.keep_fallback(std::move(response), Cause::other);
    co_return after_lack_of_route(txn, leg);
  }
  if (head.status == 404 && leg.guessed_adapter && !txn.has_one_choice()) {
    sink.drop_fallback();
    co_return Next::guess_again;
  }
  if (const auto next = after_known_words(txn, reservation, head.status, message_of(response), sink)) co_return *next;
  const bool lacks_response = head.status == 404 && request.stored_response;
  // A client gives its conversation up on a 404, which must therefore not hide that its worker is only busy.
  if (lacks_response && sink.has_seen_outage()) co_return Next::search;
  const std::optional<TooLong> too_long = head.status == 400 ? read_too_long(response.body) : std::nullopt;
  const bool is_reworded = too_long && txn.program() != ClientProgram::other;
  head.headers.forward(response.headers, [&txn](std::string_view name) {
    return is_routers_header(name, txn.config) || http::is_one_of(name, {"content-type"});
  });
  if (is_reworded) {
    sink.keep_fallback(too_long_error(txn.program(), message_of(response)));
  } else {
    sink.keep_fallback(std::move(response), is_failure ? Cause::outage : Cause::other);
  }

  if (is_failure) co_return request.stored_response ? Next::search : Next::retry;
  if (head.status == 429) co_return after_busy(txn, reservation, pause_after_429(head));
  if (head.status == 500) {
    note_suspect(txn, reservation);
    co_return request.stored_response ? Next::stop : Next::retry_if_sound;
  }
  const bool lacks_object = head.status == 404 && !request.has_prefill && !txn.scan.is_json;
  if (lacks_response || lacks_object) co_return Next::search;
  if (too_long) co_return after_too_long(txn, leg, *too_long, sink);
  if (head.status != 401 && head.status != 404) co_return Next::stop;
  // A worker may well lack one of the lesser routes.
  if (head.status != 401 && txn.route.kind != Route::Kind::generation) co_return Next::second_opinion;
  txn.suspects.push_back(leg.handle);
  if (txn.has_one_choice() && would_others_take_it(txn, leg, head.status)) reservation.result.blame = Blame::unknown;
  co_return Next::second_opinion;
}

// The worker's words are not logged, since they may quote the prompt.
std::optional<Next> after_error_event(Transaction& txn, Reservation& reservation, const Relay& relay, ReplySink& sink) {
  const StreamError& error = *relay.early_error();
  if (const auto next = after_known_words(txn, reservation, error.status, error.message, sink)) return next;
  if (const std::optional<TooLong> too_long = read_too_long(error.message)) {
    reservation.result = {Outcome::refused};
    sink.keep_fallback(too_long_error(txn.program(), error.message));
    return after_too_long(txn, reservation.leg, *too_long, sink);
  }
  if (error.is_clients_fault()) {
    if (!txn.scan.request.continues) return std::nullopt;
    reservation.result = {Outcome::refused};
    return Next::stop;
  }
  note_suspect(txn, reservation);
  log::warn("worker {} reported an error {} before its first token", reservation.leg.worker->id, error.status);
  if (reservation.leg.kind == LegKind::proxied) {  // Its report is no error to most clients.
    sink.keep_fallback(
        ApiError{502, "worker_failed",
                 fmt::format("The Proxy '{}' got no answer from its Instance.", reservation.leg.worker->id)},
        Cause::outage);
  } else if (txn.program() != ClientProgram::other || error.status == 429 || is_workers_failure(error.status)) {
    // An agent needs its own words, and other clients try again only after a status.
    sink.keep_fallback(ApiError{error.status, "worker_failed", error.message}, Cause::outage);
  } else {
    sink.keep_fallback(http::Response{.body = std::string(relay.held_events()), .content_type = "text/event-stream"},
                       Cause::outage);
  }
  return Next::retry;
}

}  // namespace kvroute
