#include "engine/pipeline/phases.hpp"

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "engine/pipeline/budget.hpp"
#include "engine/pipeline/epochs.hpp"
#include "engine/pipeline/flow.hpp"
#include "engine/pipeline/metering.hpp"
#include "engine/pipeline/model_choice.hpp"
#include "engine/pipeline/open_transactions.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/pipeline/retries.hpp"
#include "engine/pipeline/summary.hpp"
#include "engine/protocol/plain_request.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxRequestIdBytes = 256;
constexpr std::size_t kMostPauses = 3;

std::string request_id(const http::Head& head) {
  const std::string_view given = head.headers.find("x-request-id").value_or("");
  return given.empty() || given.size() > kMaxRequestIdBytes ? random_hex(32) : std::string(given);
}

// Returns false, with the error in the sink, if the KDNs that were there before a restart are still missing.
io::Task<bool> await_kdns(Transaction& txn, ReplySink& sink) {
  constexpr std::chrono::seconds kLongestWait(6);  // CacheRoute's KDNs send a heartbeat every five.
  const std::function<bool()> may_go_on = [&txn] {
    return txn.cancel.requested() || txn.services.dispatcher.with([&](const Router& router, Time now) {
      return !awaits_knowledge(router.registry(), txn.scan.request, now);
    });
  };
  if (may_go_on()) co_return true;
  co_await txn.exchange.loop.wait_for(may_go_on, io::now() + kLongestWait);
  if (may_go_on()) co_return true;
  sink.keep_fallback({503, "knowledge_pending", "The router has restarted, and has yet to hear from its KDNs."});
  co_return false;
}

// Adds the knowledge that retrieval finds for the request's question.
io::Task<> enrich(Transaction& txn, ReplySink& sink) {
  http::Exchange& exchange = txn.exchange;
  std::string question;
  const std::function<void()> read = [&] {
    PlainRequest plain = read_plain_request(exchange.body);
    if (!plain.is_token_ids) question = std::move(plain.question);
  };
  co_await txn.services.pool.run_if_large(exchange.body.size(), exchange.loop, read);
  const Retrieval outcome =
      co_await txn.services.retriever.retrieve(txn.client, question, txn.scan.request, txn.cancel);
  sink.add_header("x-kvroute-retrieval", name_of(outcome));
}

io::Task<std::variant<ReservedPlan, Refusal>> plan(Transaction& txn, const KeepAlive& keep_alive) {
  txn.scan.request.delay = io::now() - txn.arrived;
  return txn.services.dispatcher.reserve(txn.scan.request, txn.exchange.loop, txn.cancel, keep_alive);
}

io::Task<Next> run_legs(Transaction& txn, ReservedPlan& legs, ReplySink& sink) {
  const Leg& last = legs.back().leg;
  txn.worker = last.worker;
  txn.handle = last.handle;
  txn.max_length = last.max_length;
  if (++txn.attempts > 1 || !txn.scan.request.failed_sources.empty()) ++txn.services.counters.retries;
  txn.is_relaying = false;
  txn.legs = &legs;
  note_attempt(txn, last, txn.scan.request.delay);
  if (sink.relay() == nullptr)
    txn.served = {last.model,  last.tokens, last.cached_tokens, io::now() + from_seconds(last.prefill_s),
                  last.step_s, last.engine};
  sink.begin_attempt(last);
  const bool shows_others = is_listing(txn) || is_lookup(txn);
  return (shows_others ? listing_flow() : flow_for(legs.front().leg.kind, txn.services)).run(txn, legs, sink);
}

// What has failed before a part of the reply was written says nothing of where the next part can be.
void start_afresh(Transaction& txn) {
  txn.attempts = 0;
  txn.scan.request.failed_workers.clear();
  txn.scan.request.failed_sources.clear();

  txn.suspects.clear();
  txn.busy.clear();
}

ApiError error_of(const Transaction& txn, Refusal refusal) {
  // A name in the config exists, whatever the workers have.
  if (txn.rule != nullptr && refusal.reason == Refusal::Reason::unknown_model) refusal = {Refusal::Reason::no_worker};
  // What has not come in this time is taken to need as long again.
  if (refusal.reason == Refusal::Reason::no_room || refusal.reason == Refusal::Reason::filtered)
    refusal.retry_after = txn.summary.queue;
  if (!refusal.models.empty()) refusal.models = names_on_offer(txn.config, txn.who, std::move(refusal.models));
  return error_for(refusal, txn.scan.asked_model);
}

// Each attempt's bookings are given back as its plan goes out of scope. Returns whether another model might do better.
io::Task<bool> make_attempts(Transaction& txn, ReplySink& sink) {
  Request& request = txn.scan.request;
  request.permit = &txn.permit;
  request.keeps_candidates = txn.config.history_size != 0 || txn.config.log.access;
  if (txn.scan.continuable) txn.resumption = std::make_unique<Resumption>(txn);
  KeepAlive keep_alive{txn.config.keep_alive_interval};
  if (request.streamed && txn.route.kind == Route::Kind::generation)
    keep_alive.send = [&sink] { return sink.keep_alive(); };
  bool awaits_weights = false;
  for (std::size_t pauses = 0, doubts = 0; !txn.cancel.requested();) {
    if (std::exchange(awaits_weights, false) || request.continues) co_await await_measurements(txn);
    std::variant<ReservedPlan, Refusal> planned = co_await plan(txn, keep_alive);
    txn.summary.queue += txn.age() - request.delay;
    if (const auto* refusal = std::get_if<Refusal>(&planned)) {
      txn.summary.refusing_stage = refusal->stage;
      if (!sink.has_fallback()) sink.keep_fallback(error_of(txn, *refusal));
      co_return refusal->reason != Refusal::Reason::tenant_full && refusal->reason != Refusal::Reason::stopping;
    }
    auto& legs = std::get<ReservedPlan>(planned);
    if (legs.empty()) co_return false;
    const Leg& last = legs.back().leg;
    if (last.incoming || last.load_kv || request.continues || last.worker->needs_prefill_leg()) {
      const bool is_confirmed = co_await confirm_plan(txn, legs);
      if (!is_confirmed && ++doubts > kMostPauses && request.continues) co_return false;
      // Beyond that, each flow refuses the KV itself.
      awaits_weights = !is_confirmed && doubts <= kMostPauses && last.worker->needs_prefill_leg();
      if (!is_confirmed && doubts <= kMostPauses) continue;
    }
    const Next next = co_await run_legs(txn, legs, sink);
    txn.legs = nullptr;
    note_attempts_end(txn, legs.back().result, sink);
    if (sink.relay() == nullptr && (!txn.cancel.requested() || legs.back().result.outcome != Outcome::cancelled))
      txn.served.reset();
    if (next == Next::stop) co_return false;
    // The routing core bounds how often this can happen, so it uses up no attempt.
    if (next == Next::replan) {
      request.failed_sources.push_back(legs.back().leg.incoming->grant.source_handle());
      --txn.attempts;
      continue;
    }
    if (next == Next::resume) {
      const bool is_known = co_await confirm_author(txn);
      if (!is_known) co_return false;
      start_afresh(txn);
    }
    for (const Reservation& each : legs) {
      if (each.result.outcome != Outcome::cancelled) request.failed_workers.push_back(each.leg.handle);
    }
    if (may_try_again(txn, next)) continue;
    // A stream that has begun is worth a short wait for a worker that is only busy.
    if (request.continues && !txn.busy.empty() && ++pauses <= kMostPauses) {
      co_await txn.exchange.loop.sleep_until(io::now() + txn.busy.back().second);
      std::erase(request.failed_workers, txn.busy.back().first);
      txn.busy.pop_back();
      continue;
    }
    if (next != Next::guess_again) co_return !is_taken_for_cause(txn);
    request.may_guess_adapter = false;  // The router's own refusal says what is on offer.
  }
  co_return false;
}

// Returns whether all of the models have turned out to be down or full.
io::Task<bool> try_in_turn(Transaction& txn, ReplySink& sink, const std::vector<std::string>& models) {
  for (const std::string& model : models) {
    if (model != txn.scan.request.model) {
      const bool is_parsed = co_await parse_for(txn, sink, model);
      if (!is_parsed) co_return false;
    }
    const bool may_go_on = co_await make_attempts(txn, sink);
    // A stored response that is not found may be with another of the models.
    const bool is_in_vain = sink.is_fleets_failure() || txn.scan.request.stored_response;
    if (!may_go_on || !is_in_vain || sink.relay() != nullptr || txn.cancel.requested()) co_return false;
    start_afresh(txn);
    txn.services.dispatcher.release(txn.permit);
  }
  co_return !models.empty();
}

io::Task<> serve_by_rule(Transaction& txn, ReplySink& sink) {
  const std::uint64_t conversation = txn.scan.request.conversation();
  // The last worker may have gone just as the request was sent to it.
  for (std::size_t round = 0; round < kMostPauses; ++round) {
    const std::vector<std::string> models = co_await choose_models(txn, sink, conversation);
    const bool have_all_failed = co_await try_in_turn(txn, sink, models);
    if (!have_all_failed || !would_wait_for_model(txn, models)) break;
  }
}

io::Task<bool> authorize_and_charge(Transaction& txn, ReplySink& sink) {
  std::optional<ApiError> error;
  const std::function<void()> check = [&] { error = authorize(txn); };
  co_await txn.services.pool.run_if_large(txn.exchange.body.size(), txn.exchange.loop, check);
  if (!error) error = charge(txn, sink);
  if (!error) begin_metering(txn);
  if (!error && txn.exchange.head.path().starts_with("/abort_request"))
    txn.services.accounts.aborts.note(txn.who.name, txn.exchange.body, io::now());
  if (error) sink.keep_fallback(*error);
  co_return !error;
}

}  // namespace

Route resolve(const Config& config, const http::Head& head) {
  Route route = find_route(head.method, head.path(), config.routes);
  // Without keys, objects have no owners, and are searched for.
  if (!config.tenants.do_keys_decide() &&
      (route.ownership == Ownership::object || route.ownership == Ownership::stream))
    route.id.clear();
  return route;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine keeps the config and the route for the txn.
io::Task<> run_pipeline(Services& services, std::shared_ptr<const Config> config, Route route, Principal who,
                        http::Client& client, http::Exchange& exchange) {
  Transaction txn{services, *config, client, exchange, route, request_id(exchange.head), io::now(), who};
  add_open_transaction(txn);
  if (config->tracing.otlp)
    txn.summary.trace = join_trace(exchange.head.headers.find("traceparent").value_or(""), config->tracing.sample);
  ReplySink sink(txn);
  try {
    bool may_go_on = co_await parse(txn, sink);
    if (may_go_on) may_go_on = co_await authorize_and_charge(txn, sink);
    txn.summary.parse = txn.age();
    if (may_go_on && (txn.scan.wants_retrieval || !txn.scan.request.knowledge.empty())) {
      may_go_on = co_await await_kdns(txn, sink);
      if (may_go_on && txn.scan.wants_retrieval) co_await enrich(txn, sink);
      txn.summary.enrich = txn.age() - txn.summary.parse;
    }
    if (may_go_on && txn.rule != nullptr) co_await serve_by_rule(txn, sink);
    if (may_go_on && txn.rule == nullptr) co_await make_attempts(txn, sink);
    // The client of a stream that has begun is told of its break, and of nothing that has failed since.
    if (sink.relay() != nullptr) sink.drop_fallback();
  } catch (const std::exception& error) {
    txn.legs = nullptr;
    log::at(log::Level::error, "internal error at {}: {}", exchange.head.path(), error.what());
    sink.keep_fallback({500, "internal_error", "The router has failed on this request. Its log says why."});
  }
  co_await finish(txn, sink);
}

}  // namespace kvroute
