#include "engine/pipeline/phases.hpp"

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "engine/pipeline/budget.hpp"
#include "engine/pipeline/epochs.hpp"
#include "engine/pipeline/flow.hpp"
#include "engine/pipeline/metering.hpp"
#include "engine/pipeline/model_choice.hpp"
#include "engine/pipeline/open_sessions.hpp"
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
io::Task<bool> await_kdns(Session& session, ReplySink& sink) {
  constexpr std::chrono::seconds kLongestWait(6);  // CacheRoute's KDNs send a heartbeat every five.
  const std::function<bool()> may_go_on = [&session] {
    return session.cancel.requested() || session.services.dispatcher.with([&](const Router& router, Time now) {
      return !awaits_knowledge(router.registry(), session.scan.request, now);
    });
  };
  if (may_go_on()) co_return true;
  co_await session.exchange.loop.wait_for(may_go_on, io::now() + kLongestWait);
  if (may_go_on()) co_return true;
  sink.keep_fallback({503, "knowledge_pending", "The router has restarted, and has yet to hear from its KDNs."});
  co_return false;
}

// Adds the knowledge that retrieval finds for the request's question.
io::Task<> enrich(Session& session, ReplySink& sink) {
  http::Exchange& exchange = session.exchange;
  std::string question;
  const std::function<void()> read = [&] {
    PlainRequest plain = read_plain_request(exchange.body);
    if (!plain.is_token_ids) question = std::move(plain.question);
  };
  co_await session.services.pool.run_if_large(exchange.body.size(), exchange.loop, read);
  const Retrieval outcome =
      co_await session.services.retriever.retrieve(session.client, question, session.scan.request, session.cancel);
  sink.add_header("x-kvroute-retrieval", name_of(outcome));
}

io::Task<std::variant<ReservedPlan, Refusal>> plan(Session& session, const KeepAlive& keep_alive) {
  session.scan.request.delay = io::now() - session.arrived;
  return session.services.dispatcher.reserve(session.scan.request, session.exchange.loop, session.cancel, keep_alive);
}

io::Task<Next> run_legs(Session& session, ReservedPlan& legs, ReplySink& sink) {
  const Leg& last = legs.back().leg;
  session.worker = last.worker;
  session.handle = last.handle;
  session.max_length = last.max_length;
  if (++session.attempts > 1 || !session.scan.request.failed_sources.empty()) ++session.services.counters.retries;
  session.is_relaying = false;
  session.legs = &legs;
  note_attempt(session, last, session.scan.request.delay);
  if (sink.relay() == nullptr)
    session.served = {last.model,  last.tokens, last.cached_tokens, io::now() + from_seconds(last.prefill_s),
                      last.step_s, last.engine};
  sink.begin_attempt(last);
  const bool shows_others = is_listing(session) || is_lookup(session);
  return (shows_others ? listing_flow() : flow_for(legs.front().leg.kind, session.services)).run(session, legs, sink);
}

// What has failed before a part of the reply was written says nothing of where the next part can be.
void start_afresh(Session& session) {
  session.attempts = 0;
  session.scan.request.failed_workers.clear();
  session.scan.request.failed_sources.clear();

  session.suspects.clear();
  session.busy.clear();
}

ApiError error_of(const Session& session, Refusal refusal) {
  // A name in the config exists, whatever the workers have.
  if (session.rule != nullptr && refusal.reason == Refusal::Reason::unknown_model)
    refusal = {Refusal::Reason::no_worker};
  // What has not come in this time is taken to need as long again.
  if (refusal.reason == Refusal::Reason::no_room || refusal.reason == Refusal::Reason::filtered)
    refusal.retry_after = session.summary.queue;
  if (!refusal.models.empty()) refusal.models = names_on_offer(session.config, session.who, std::move(refusal.models));
  return error_for(refusal, session.scan.asked_model);
}

// Each attempt's bookings are given back as its plan goes out of scope. Returns whether another model might do better.
io::Task<bool> make_attempts(Session& session, ReplySink& sink) {
  Request& request = session.scan.request;
  request.permit = &session.permit;
  request.keeps_candidates = session.config.history_size != 0 || session.config.log.access;
  if (session.scan.continuable) session.resumption = std::make_unique<Resumption>(session);
  KeepAlive keep_alive{session.config.keep_alive_interval};
  if (request.streamed && session.route.kind == Route::Kind::generation)
    keep_alive.send = [&sink] { return sink.keep_alive(); };
  bool awaits_weights = false;
  for (std::size_t pauses = 0, doubts = 0; !session.cancel.requested();) {
    if (std::exchange(awaits_weights, false) || request.continues) co_await await_measurements(session);
    std::variant<ReservedPlan, Refusal> planned = co_await plan(session, keep_alive);
    session.summary.queue += session.age() - request.delay;
    if (const auto* refusal = std::get_if<Refusal>(&planned)) {
      session.summary.refusing_stage = refusal->stage;
      if (!sink.has_fallback()) sink.keep_fallback(error_of(session, *refusal));
      co_return refusal->reason != Refusal::Reason::tenant_full && refusal->reason != Refusal::Reason::stopping;
    }
    auto& legs = std::get<ReservedPlan>(planned);
    if (legs.empty()) co_return false;
    const Leg& last = legs.back().leg;
    if (last.incoming || last.load_kv || request.continues || last.worker->needs_prefill_leg()) {
      const bool is_confirmed = co_await confirm_plan(session, legs);
      if (!is_confirmed && ++doubts > kMostPauses && request.continues) co_return false;
      // Beyond that, each flow refuses the KV itself.
      awaits_weights = !is_confirmed && doubts <= kMostPauses && last.worker->needs_prefill_leg();
      if (!is_confirmed && doubts <= kMostPauses) continue;
    }
    const Next next = co_await run_legs(session, legs, sink);
    session.legs = nullptr;
    note_attempts_end(session, legs.back().result, sink);
    if (sink.relay() == nullptr && (!session.cancel.requested() || legs.back().result.outcome != Outcome::cancelled))
      session.served.reset();
    if (next == Next::stop) co_return false;
    // The routing core bounds how often this can happen, so it uses up no attempt.
    if (next == Next::replan) {
      request.failed_sources.push_back(legs.back().leg.incoming->grant.source_handle());
      --session.attempts;
      continue;
    }
    if (next == Next::resume) {
      const bool is_known = co_await confirm_author(session);
      if (!is_known) co_return false;
      start_afresh(session);
    }
    for (const Reservation& each : legs) {
      if (each.result.outcome != Outcome::cancelled) request.failed_workers.push_back(each.leg.handle);
    }
    if (may_try_again(session, next)) continue;
    // A stream that has begun is worth a short wait for a worker that is only busy.
    if (request.continues && !session.busy.empty() && ++pauses <= kMostPauses) {
      co_await session.exchange.loop.sleep_until(io::now() + session.busy.back().second);
      std::erase(request.failed_workers, session.busy.back().first);
      session.busy.pop_back();
      continue;
    }
    if (next != Next::guess_again) co_return !is_taken_for_cause(session);
    request.may_guess_adapter = false;  // The router's own refusal says what is on offer.
  }
  co_return false;
}

// Returns whether all of the models have turned out to be down or full.
io::Task<bool> try_in_turn(Session& session, ReplySink& sink, const std::vector<std::string>& models) {
  for (const std::string& model : models) {
    if (model != session.scan.request.model) {
      const bool is_parsed = co_await parse_for(session, sink, model);
      if (!is_parsed) co_return false;
    }
    const bool may_go_on = co_await make_attempts(session, sink);
    // A stored response that is not found may be with another of the models.
    const bool is_in_vain = sink.is_fleets_failure() || session.scan.request.stored_response;
    if (!may_go_on || !is_in_vain || sink.relay() != nullptr || session.cancel.requested()) co_return false;
    start_afresh(session);
    session.services.dispatcher.release(session.permit);
  }
  co_return !models.empty();
}

io::Task<> serve_by_rule(Session& session, ReplySink& sink) {
  const std::uint64_t conversation = session.scan.request.conversation();
  // The last worker may have gone just as the request was sent to it.
  for (std::size_t round = 0; round < kMostPauses; ++round) {
    const std::vector<std::string> models = co_await choose_models(session, sink, conversation);
    const bool have_all_failed = co_await try_in_turn(session, sink, models);
    if (!have_all_failed || !would_wait_for_model(session, models)) break;
  }
}

io::Task<bool> admit(Session& session, ReplySink& sink) {
  std::optional<ApiError> error;
  const std::function<void()> check = [&] { error = authorize(session); };
  co_await session.services.pool.run_if_large(session.exchange.body.size(), session.exchange.loop, check);
  if (!error) error = charge(session, sink);
  if (!error) begin_metering(session);
  if (!error && session.exchange.head.path().starts_with("/abort_request"))
    session.services.accounts.aborts.note(session.who.name, session.exchange.body, io::now());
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

// NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine keeps the config and the route for the session.
io::Task<> run_pipeline(Services& services, std::shared_ptr<const Config> config, Route route, Principal who,
                        http::Client& client, http::Exchange& exchange) {
  Session session{services, *config, client, exchange, route, request_id(exchange.head), io::now(), who};
  add_open_session(session);
  if (config->tracing.otlp)
    session.summary.trace = join_trace(exchange.head.headers.find("traceparent").value_or(""), config->tracing.sample);
  ReplySink sink(session);
  try {
    bool may_go_on = co_await parse(session, sink);
    if (may_go_on) may_go_on = co_await admit(session, sink);
    session.summary.parse = session.age();
    if (may_go_on && (session.scan.wants_retrieval || !session.scan.request.knowledge.empty())) {
      may_go_on = co_await await_kdns(session, sink);
      if (may_go_on && session.scan.wants_retrieval) co_await enrich(session, sink);
      session.summary.enrich = session.age() - session.summary.parse;
    }
    if (may_go_on && session.rule != nullptr) co_await serve_by_rule(session, sink);
    if (may_go_on && session.rule == nullptr) co_await make_attempts(session, sink);
    // The client of a stream that has begun is told of its break, and of nothing that has failed since.
    if (sink.relay() != nullptr) sink.drop_fallback();
  } catch (const std::exception& error) {
    session.legs = nullptr;
    log::at(log::Level::error, "internal error at {}: {}", exchange.head.path(), error.what());
    sink.keep_fallback({500, "internal_error", "The router has failed on this request. Its log says why."});
  }
  co_await finish(session, sink);
}

}  // namespace kvroute
