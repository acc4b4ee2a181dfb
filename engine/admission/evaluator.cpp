#include "engine/admission/evaluator.hpp"

#include "engine/admission/full_fleet.hpp"

namespace kvroute {
namespace {

// A second of waiting counts as this many seconds less prefill.
constexpr double kAgeing = 0.05;

// A hold for a busy worker is not, unless it makes way for other tenants or an overload has been proven.
bool is_worth_a_refusal(const Waiter& waiter) {
  return waiter.request->weight > 0 || waiter.stake->demand.overload.has_refused();
}

}  // namespace

Evaluator::Verdict Evaluator::evaluate(Waiter& waiter, bool may_wait, Time now) {
  const Request& request = *waiter.request;
  if (std::optional<Verdict> verdict = check_model(request, now)) return *std::move(verdict);
  if (std::optional<Wait> wait = check_tenant(waiter, now)) return *std::move(wait);

  const Time started = state_.settings.read_stopwatch();
  std::optional<std::uint32_t> awaited;
  if (waiter.waits_for.kind == WakeKey::Kind::worker) awaited = waiter.waits_for.id;
  std::variant<Pool*, Refusal> loaded = selector_.load(request, now - waiter.arrival.at, awaited, now);
  if (auto* refusal = std::get_if<Refusal>(&loaded)) {
    // A retry's client is better served by the error that it has had.
    if (refusal->reason != Refusal::Reason::filtered || !request.failed_workers.empty()) return std::move(*refusal);
    // What has not come in this time is taken to need as long again.
    refusal->retry_after = now - waiter.arrival.at;
    const WakeKey alone{WakeKey::Kind::filter, waiter.rank.ticket};
    return Wait{WaitReason::no_allowed_worker, alone, state_.settings.queue.max_wait, std::move(*refusal)};
  }
  Pool& pool = *std::get<Pool*>(loaded);
  waiter.pool = pool.stats;
  may_wait = may_wait && request.has_prefill;
  if (request.has_prefill) join_demand(waiter, now);

  const Waiter* first = first_in(WakeKey::Kind::fleet, pool);
  // A strategy that keeps a line for room limits the load itself. Holding its warm requests would let them go cold.
  const bool is_held = may_wait && first_in(WakeKey::Kind::room, pool) == nullptr && is_held_by_host(waiter, first);
  if (is_held && waiter.reason && waiter.waits_for.kind == WakeKey::Kind::fleet)
    return wait_for_fleet(waiter, pool, now);
  // Other strategies may need a certain worker, and those that wait for room are placed by the caches.
  const bool may_narrow =
      pool.strategy()->picker().has_flag(KVR_FLAG_SHORTLIST) && waiter.reason != WaitReason::no_room;
  if (may_wait && !is_held && first != nullptr && may_narrow)
    selector_.narrow(open_to_line(selector_.context(), *waiter.stake), pool);

  show_standing(waiter, pool, now);
  const kvr_decision decision = pool.decide(selector_.context());
  Verdict verdict = obey(decision, waiter, pool, may_wait, is_held, now);
  pool.stats->decision.add(to_seconds(state_.settings.read_stopwatch() - started - placements_.shadows().take_time()));
  return verdict;
}

std::optional<Evaluator::Verdict> Evaluator::check_model(const Request& request, Time now) const {
  if (request.model_wait == nullptr || request.is_retry()) return std::nullopt;
  const auto has_worker = [&](const std::string& model) {
    return state_.registry.has_worker_for(model, request.required_labels, &Worker::is_up, now);
  };
  if (has_worker(request.model)) return std::nullopt;
  const ModelWait& wait = *request.model_wait;
  // Its caller goes on to that other model.
  if (std::ranges::any_of(wait.models, has_worker)) return Refusal{Refusal::Reason::no_worker};
  WakeKey line{WakeKey::Kind::model, request.required_labels != nullptr ? hash64(request.tenant) : 0};
  for (const std::string& model : wait.models) line.id = hash64(model, line.id);
  return Wait{WaitReason::no_model, line, wait.longest, {Refusal::Reason::no_model}};
}

std::optional<Wait> Evaluator::check_tenant(const Waiter& waiter, Time now) const {
  if (waiter.permit.may_be_admitted(state_.settings.tenants.of(waiter.request->tenant)) || waiter.request->is_retry())
    return std::nullopt;
  const QueueSettings& settings = state_.settings.queue;
  // One that has queued for the fleet is not turned away because its tenant's other requests have come first.
  return Wait{WaitReason::tenant_limit,
              {WakeKey::Kind::tenant, waiter.permit.tenant_number()},
              waiter.stake ? settings.max_wait_for_room : settings.max_wait,
              {.reason = Refusal::Reason::tenant_full, .retry_after = waiter.permit.time_to_place(now)}};
}

void Evaluator::join_demand(Waiter& waiter, Time now) {
  Context& context = selector_.context();
  ModelEstimates& estimates = context.estimates();
  Demand& demand = demands_.try_emplace(&estimates, state_.settings.shedding, estimates).first->second;
  if (waiter.stake && &waiter.stake->demand == &demand) return;
  waiter.stake = std::make_unique<Stake>(demand, *waiter.request, context.prompt().chain().tokens, now);
}

const Waiter* Evaluator::first_in(WakeKey::Kind kind, const Pool& pool) const {
  return waiters_.count(kind) == 0 ? nullptr : waiters_.first_in({kind, selector_.candidates_hash(pool)});
}

bool Evaluator::is_held_by_host(const Waiter& waiter, const Waiter* first) const {
  const Request& request = *waiter.request;
  // A retry has had its turn, and those that wait for room are let in sparingly as it is.
  if (request.is_retry() || waiter.reason == WaitReason::no_room) return false;
  const bool is_queue_full = !waiter.reason && waiters_.size() >= state_.settings.queue.max_length;
  if (is_queue_full && !is_worth_a_refusal(waiter)) return false;

  // One that has waited for something else cannot take the room that has just come for those ahead of it.
  if (first != nullptr && waiter.reason && waiter.reason != WaitReason::worker_busy &&
      first->rank < Rank{request.priority, false, waiter.stake->turn(), HUGE_VAL})
    return true;
  return is_fleet_full(selector_.context(), *waiter.stake, state_.settings.shedding, first != nullptr);
}

Wait Evaluator::wait_for_fleet(const Waiter& waiter, const Pool& pool, Time now) {
  // Short prefills go first where a first token is awaited. So they do under shedding, and cached conversations go on.
  const double cost_s =
      waiter.request->streamed || waiter.stake->demand.overload.patience() ? selector_.context().least_prefill_s() : 0;
  const double priority = cost_s + kAgeing * to_seconds(waiter.arrival.at.time_since_epoch());
  return {.reason = WaitReason::worker_busy,
          .waits_for = {WakeKey::Kind::fleet, selector_.candidates_hash(pool)},
          .longest = state_.settings.queue.max_wait_for_room,
          .refusal = {.reason = Refusal::Reason::overloaded, .retry_after = now - waiter.arrival.at},
          .priority = waiter.reason == WaitReason::worker_busy ? waiter.rank.priority : priority,
          .is_for_load = true};
}

void Evaluator::show_standing(const Waiter& waiter, const Pool& pool, Time now) {
  const Waiter* first = first_in(WakeKey::Kind::room, pool);
  const auto place_of = [](const Waiter& each) {
    return std::tuple(each.request->priority, each.turn(), each.arrival.first_try, each.rank.ticket);
  };
  const bool waits = waiter.reason == WaitReason::no_room;
  selector_.context().set_standing(
      {now - waiter.arrival.first_try,
       first != nullptr && first != &waiter && (waits || place_of(*first) < place_of(waiter)), waits});
}

Evaluator::Verdict Evaluator::obey(const kvr_decision& decision, Waiter& waiter, Pool& pool, bool may_wait,
                                   bool is_held, Time now) {
  if (decision.action == KVR_REJECT) return Refusal{Refusal::Reason::rejected};
  Context& context = selector_.context();
  const QueueSettings& settings = state_.settings.queue;
  const bool is_deferred = decision.action == KVR_DEFER;
  const bool stays_in_room = is_deferred && waiter.reason == WaitReason::no_room;
  if (may_wait && (decision.action == KVR_WAIT_FOR_ROOM || stays_in_room)) {
    return Wait{WaitReason::no_room,
                {WakeKey::Kind::room, selector_.candidates_hash(pool)},
                settings.max_wait_for_room,
                {.reason = Refusal::Reason::no_room, .retry_after = now - waiter.arrival.at},
                waiter.reason == WaitReason::no_room ? waiter.rank.priority : decision.priority,
                decision.retry_s};
  }
  may_wait = may_wait && (waiter.permit.may_queue(state_.settings.tenants.of(waiter.request->tenant)) ||
                          is_worth_a_refusal(waiter));
  if (may_wait && is_deferred) {
    const Worker& worker = context.prefiller(decision);
    const bool is_for_load =
        std::ranges::none_of(context.workers(), [](const Worker* each) { return each->booked == 0; });
    if (is_for_load && waiter.rank.is_excess && waiter.stake->demand.overload.has_refused())
      return wait_for_fleet(waiter, pool, now);
    if (waiter.waited[WaitReason::worker_busy] < settings.max_wait) {
      // Those that are evaluated after it in this round see it there.
      if (waiter.reason) context.book_tentatively(decision);
      const WakeKey line{WakeKey::Kind::worker, worker.handle.slot};
      return Wait{WaitReason::worker_busy, line,       settings.max_wait, {}, decision.priority,
                  decision.retry_s,        is_for_load};
    }
    // An overloaded fleet keeps requests waiting too, but then there is something to wait for.
    if (worker.backlog.streams().count == 0 && waiter.waits_for.kind == WakeKey::Kind::worker)
      pool.note_needless_wait(waiter.request->tenant, waiter.arrival.at, now);
  }
  if (may_wait && is_held) return wait_for_fleet(waiter, pool, now);
  return placements_.book(waiter.arrival, pool, decision, now);
}

}  // namespace kvroute
