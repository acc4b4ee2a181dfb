// Gathers what Steps needs to know of each attempt, and takes the step that it names.
#include "engine/pipeline/context_fit.hpp"
#include "engine/pipeline/epochs.hpp"
#include "engine/pipeline/model_choice.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/pipeline/phases.hpp"
#include "engine/pipeline/retries.hpp"
#include "engine/pipeline/summary.hpp"

namespace kvroute {
namespace {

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
  fit_reply(txn, last);
  if (!txn.scan.request.continues) txn.resumption = Resumption::make(txn, last);
  sink.begin_attempt(last);
  const bool shows_others = is_listing(txn) || is_lookup(txn);
  return (shows_others ? listing_flow : flow_for(legs.front().leg.kind, txn.services))(txn, legs, sink);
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
  if (!refusal.models.empty()) refusal.models = names_on_offer(txn.config, txn.who, std::move(refusal.models));
  return error_for(refusal, txn.scan.asked_model);
}

class Attempts {
 public:
  Attempts(Transaction& txn, ReplySink& sink) : txn_(txn), sink_(sink) {
    request_.permit = &txn.permit;
    request_.waits = &txn.summary.waits;
    request_.keeps_candidates = txn.config.history_size != 0 || txn.config.log.access;
  }

  io::Task<> run() {
    for (Step step = Step::await_model; step != Step::stop && !txn_.cancel.requested() && !txn_.is_aborted;) {
      if (step == Step::await_model || step == Step::next_model) {
        const bool is_parsed = co_await take_model(step);
        if (!is_parsed) co_return;
        txn_.is_planning = true;
      }
      if (step == Step::stop_guessing) request_.may_guess_adapter = false;
      if (step == Step::await_busy_worker) co_await await_busy_worker();
      if (step == Step::await_weights || request_.continues) co_await await_measurements(txn_);
      step = co_await attempt();
    }
  }

 private:
  io::Task<bool> take_model(Step step) {
    start_afresh(txn_);
    txn_.services.dispatcher.release(txn_.permit);
    const Time now = io::now();
    if (step == Step::await_model) follow_rule(txn_);
    if (txn_.rule != nullptr) {
      if (step == Step::await_model) {
        wait_ = choose_models(txn_, conversation_);
        wait_.chosen_at = now;
      }
      position_ = step == Step::await_model ? 0 : position_ + 1;
      if (wait_.models[position_] != request_.model) {
        const bool is_parsed = co_await parse_for(txn_, sink_, wait_.models[position_]);
        if (!is_parsed) co_return false;
      }
      request_.model_wait = position_ == 0 && wait_.longest > Duration() ? &wait_ : nullptr;
    }
    co_return true;
  }

  io::Task<> await_busy_worker() {
    co_await txn_.exchange.loop.sleep_until(io::now() + txn_.busy.back().second);
    std::erase(request_.failed_workers, txn_.busy.back().first);
    txn_.busy.pop_back();
  }

  // Its bookings are given back as it returns.
  io::Task<Step> attempt() {
    request_.delay = txn_.age();
    std::variant<ReservedPlan, Refusal> planned =
        co_await txn_.services.dispatcher.reserve(request_, txn_.exchange.loop, txn_.cancel);
    txn_.summary.queue += txn_.age() - request_.delay;
    if (const auto* refusal = std::get_if<Refusal>(&planned)) co_return after_refusal(*refusal);
    auto& legs = std::get<ReservedPlan>(planned);
    if (legs.empty() || txn_.is_aborted) co_return Step::stop;
    if (lacks_api()) sink_.drop_fallback();

    const Leg& last = legs.back().leg;
    if (last.incoming || last.load_kv || request_.continues || last.worker->needs_prefill_leg()) {
      const bool is_confirmed = co_await confirm_plan(txn_, legs);
      const Attempt doubted{.end = Attempt::End::doubted, .needs_prefill_worker = last.worker->needs_prefill_leg()};
      if (const Step step = is_confirmed ? Step::run_anyway : decide(doubted); step != Step::run_anyway) co_return step;
    }
    const Next next = co_await run_legs(txn_, legs, sink_);
    txn_.legs = nullptr;
    note_attempts_end(txn_, legs.back().result, sink_);
    if (sink_.relay() == nullptr && (!txn_.cancel.requested() || legs.back().result.outcome != Outcome::cancelled))
      txn_.served.reset();
    if (txn_.has_used_its_choice()) co_return Step::stop;
    if (next == Next::resume) {
      const bool is_known = co_await confirm_author(txn_);
      if (!is_known) co_return Step::stop;
      start_afresh(txn_);
    }
    co_return after_run(next, legs);
  }

  Step after_refusal(const Refusal& refusal) {
    using enum Refusal::Reason;
    // Only a reload ends that wait early.
    if (refusal.reason == no_model && txn_.age() < txn_.rule->wait) return Step::await_model;
    txn_.summary.refusing_stage = refusal.stage;
    if (!sink_.has_fallback() || refusal.reason == no_model || lacks_api())
      sink_.keep_fallback(error_of(txn_, refusal));
    const bool is_for_good = refusal.reason == tenant_full || refusal.reason == stopping || refusal.reason == no_model;
    return decide({.end = is_for_good ? Attempt::End::refused_for_good : Attempt::End::refused});
  }

  Step after_run(Next next, const ReservedPlan& legs) {
    if (next == Next::replan) request_.failed_sources.push_back(legs.back().leg.incoming->grant.source_handle());
    const bool is_free = next == Next::replan || next == Next::amend;
    if (is_free) --txn_.attempts;
    if (next == Next::stop || is_free) return steps_.after({.next = next});
    for (const Reservation& each : legs) {
      if (each.result.outcome != Outcome::cancelled) request_.failed_workers.push_back(each.leg.handle);
    }
    return decide({.next = next, .may_retry = may_try_again(txn_, next)});
  }

  Step decide(Attempt attempt) {
    attempt.is_resuming = request_.continues != nullptr;
    attempt.has_busy_worker = !txn_.busy.empty();
    // A stored response that is not found may be with another of the models.
    const bool may_start_over = sink_.relay() == nullptr && !is_taken_for_cause(txn_);
    attempt.is_in_vain = may_start_over && txn_.rule != nullptr &&
                         (sink_.is_fleets_failure() || request_.stored_response || is_unfit_model());
    attempt.has_new_model = may_start_over && has_new_model(txn_, conversation_);
    attempt.has_another_model = position_ + 1 < wait_.models.size();
    attempt.may_await_model = attempt.is_in_vain && would_wait_for_model(txn_, wait_.models);
    return steps_.after(attempt);
  }

  // That answer is about one model, and gives way to whatever comes of the next.
  bool lacks_api() const { return sink_.has_fallback() && sink_.fallback_code() == "api_not_served"; }

  // A fallback whose context is too short is no answer to a request that its own model would have taken.
  bool is_unfit_model() const {
    return lacks_api() || (request_.too_long_for != 0 && std::ranges::count(txn_.rule->fallback, request_.model) != 0);
  }

  Transaction& txn_;
  ReplySink& sink_;
  Request& request_ = txn_.scan.request;
  const std::uint64_t conversation_ = request_.conversation();  // With the model that its client has named.
  ModelWait wait_;  // Its models are tried in turn. It has none unless the request has a rule.
  std::size_t position_ = 0;
  Steps steps_;
};

}  // namespace

io::Task<> make_attempts(Transaction& txn, ReplySink& sink) {
  Attempts attempts(txn, sink);
  co_await attempts.run();
}

}  // namespace kvroute
