#include "engine/admission/admission_queue.hpp"

#include <cassert>

namespace kvroute {
namespace {

// These bound the work of one round. What is left over gets another round at once, behind whoever waits for the lock.
constexpr std::size_t kDeferralsPerRound = 64;
constexpr std::size_t kPlacementsPerRound = 256;
// In a queue up to this long, every request is evaluated again at each event.
constexpr std::size_t kShortQueue = 32;
// Passes over a whole queue may end in 10,000 deferrals a second, and in those of a tenth of a second at once.
constexpr std::chrono::microseconds kPricePerDeferral(100);
constexpr std::chrono::milliseconds kCredit(100);
// A plugin cannot make the router spin.
constexpr double kShortestRetryS = 0.002;
// For this long, the retry of a request that has left the waiting room gets its old place.
constexpr std::chrono::minutes kPlaceKept(2);

bool is_filtered(const Routed& routed) {
  const auto* refusal = std::get_if<Refusal>(&routed);
  return refusal != nullptr && refusal->reason == Refusal::Reason::filtered;
}

Refusal over_its_limit(const WaitQueue::Entry& entry, Time now) {
  return {.reason = Refusal::Reason::tenant_full, .retry_after = entry.permit.time_to_place(now)};
}

}  // namespace

Routed AdmissionQueue::route(const Request& request, Time now, OnRouted on_routed) {
  state_.ledger.release_guessed_prefills(now);
  const Held held{++tickets_};
  Entry entry{held.ticket, &request, std::move(on_routed), now, now};
  const bool has_permit = request.permit != nullptr && request.permit->is_counted();
  entry.permit =
      has_permit ? std::move(*request.permit) : state_.tenants.permit(request.tenant, state_.settings.tenants);
  std::optional<Routed> routed;
  // A retry has had its turn.
  if (entry.permit.may_be_admitted() || request.is_retry()) {
    routed = admit(entry, now);
  } else {
    entry.awaited = entry.permit.tenant_number();
    routed = hold(entry, over_limit_);
  }
  return routed ? std::move(*routed) : held;
}

std::variant<Routed, AdmissionQueue::Deferred> AdmissionQueue::evaluate(const Entry& entry, Wait wait,
                                                                        std::optional<std::uint32_t> awaited,
                                                                        Time now) {
  const Time started = state_.settings.stopwatch != nullptr ? state_.settings.stopwatch() : Time();
  selector_.stages().take_time();
  std::variant<Pool*, Refusal> loaded = selector_.load(*entry.request, now - entry.since, awaited, now);
  if (auto* refused = std::get_if<Refusal>(&loaded)) return std::move(*refused);
  Pool& pool = *std::get<Pool*>(loaded);
  const bool is_new = !awaited && !entry.stake;
  if (auto kept = is_new ? screen(entry, pool, wait, now) : std::nullopt) {
    note_return(entry, pool);
    return *std::move(kept);
  }
  const bool is_in_room = show_standing(entry, pool, now);
  const kvr_decision decision = pool.decide(selector_.context(), now);

  std::variant<Routed, Deferred> result = Refusal{Refusal::Reason::rejected};
  if (decision.action != KVR_REJECT) {
    const Worker& worker = selector_.context().prefiller(decision);
    if ((decision.action == KVR_DEFER && wait == Wait::allowed) ||
        (decision.action == KVR_WAIT_FOR_ROOM && wait != Wait::impossible)) {
      if (is_new) note_return(entry, pool);
      entry.place.queued(selector_.context().prefill_of(decision).seconds);
      result = Deferred{&pool, decision, worker.handle.slot};
    } else if (is_in_room && !entry.permit.may_be_admitted()) {
      pool.room.keep_place(entry, now + kPlaceKept, now);
      result = over_its_limit(entry, now);
    } else {
      entry.permit.admit(now);
      // An overloaded fleet keeps requests waiting too, but then there is something to wait for.
      if (decision.action == KVR_DEFER && now > entry.since && entry.request->has_prefill &&
          worker.backlog.streams().count == 0)
        pool.note_needless_wait(entry.since, now);
      if (is_in_room) entry.place = shedder_of(pool).enter(*entry.request, now);
      result = placements_.book(entry, pool, decision, now);
    }
  }

  const Duration took = state_.settings.stopwatch != nullptr ? state_.settings.stopwatch() - started : Duration();
  pool.stats->decision.add(to_seconds(took));
  if (const Duration own = took - selector_.stages().take_time(); own > state_.settings.slow_decision)
    pool.note_slow(own, now);
  if (decision.action < KVR_DEFER) pool.note_sound(now);
  return result;
}

std::optional<std::variant<Routed, AdmissionQueue::Deferred>> AdmissionQueue::screen(const Entry& entry, Pool& pool,
                                                                                     Wait wait, Time now) {
  const Request& request = *entry.request;
  if (request.weight > 0 && request.has_prefill) lines_.join(entry, pool, now);
  if (std::optional<Refusal> refusal = shed_or_count(entry, pool, now)) return *std::move(refusal);
  if (!entry.stake || lines_.let_in(entry, wait == Wait::allowed && !request.is_retry(), now)) return std::nullopt;
  return Deferred{.pool = &pool, .is_for_turn = true};
}

// A conversation that is back and has to wait must not count as one that has ended.
void AdmissionQueue::note_return(const Entry& entry, const Pool& pool) {
  state_.registry.returns(pool.members).note_arrival(selector_.context().prompt().chain().blocks, entry.first_try);
}

bool AdmissionQueue::show_standing(const Entry& entry, const Pool& pool, Time now) {
  Context& context = selector_.context();
  entry.first_try = std::min(entry.first_try, pool.room.kept_place(*entry.request, now).value_or(now));
  const Entry* first = pool.room.size() == 0 ? nullptr : pool.room.first(context.model().canonical);
  const auto place_of = [](const Entry& each) {
    return std::tuple(each.request->priority, each.stake.room_turn(each.has_kept_place()), each.first_try, each.ticket);
  };
  context.set_standing(
      {now - entry.first_try, first != nullptr && place_of(*first) < place_of(entry), first == &entry});
  return first == &entry;
}

FleetLoad AdmissionQueue::load_for(const Entry& entry, const Pool& pool, Time now) const {
  FleetLoad load = selector_.fleet_load(pool, now);
  if (!entry.stake || !entry.stake.shares()->has_lines()) return load;
  load.has_idle = false;  // A worker that is idle is being kept clear.
  load.longest_queued = now - lines_.queue().first_waiting_for(entry.stake.shares()->next_line())->since;
  return load;
}

std::optional<Refusal> AdmissionQueue::shed_or_count(const Entry& entry, Pool& pool, Time now) {
  const Request& request = *entry.request;
  if (!state_.settings.shedding.enabled || !request.has_prefill) return std::nullopt;
  Context& context = selector_.context();
  Shedder& shedder = shedder_of(pool);
  // A retry has been let in once.
  if (!request.is_retry()) {
    const auto load = [&] { return load_for(entry, pool, now); };
    if (shedder.note_arrival(load, now)) begin_shedding(entry, pool, shedder, now);
    if (shedder.is_alert() && shedder.should_refuse(request, context.least_prefill_s(), entry.stake.blame(), load()))
      return shed(pool, shedder, load(), now);
  }
  entry.place = shedder.enter(request, now);
  return std::nullopt;
}

Refusal AdmissionQueue::shed(Pool& pool, Shedder& shedder, const FleetLoad& load, Time now) {
  ++pool.stats->shed;
  return {.reason = Refusal::Reason::overloaded, .retry_after = shedder.refuse(load, now)};
}

// The end of the queue would otherwise be forced onto the workers after queue.max_wait_s, and delay all that follow.
void AdmissionQueue::begin_shedding(const Entry& newest, Pool& pool, Shedder& shedder, Time now) {
  if (state_.settings.log) {
    state_.settings.log(
        log::Level::warn,
        fmt::format("pool {} gets more requests than its workers can serve, and refuses the excess with 429",
                    pool.spec.name));
  }
  const FleetLoad load = selector_.fleet_load(pool, now);
  while (newest.stake && shedder.holds_too_much(load)) {
    const std::optional<Entry> excess = lines_.take_excess(newest.stake.shares().get());
    if (!excess) break;
    excess->on_routed(shed(pool, shedder, load, now));
  }
  for (WaitQueue::Rank rank = WaitQueue::kAfterAll; shedder.holds_too_much(load);) {
    const Entry* entry = pool.queue.last_before(rank);
    if (entry == nullptr) break;
    rank = entry->rank();
    if (entry->place.is_in(shedder) && !entry->request->is_retry() && !entry->stake)
      pool.queue.take(entry->ticket)->on_routed(shed(pool, shedder, selector_.fleet_load(pool, now), now));
  }
}

std::optional<Routed> AdmissionQueue::admit(Entry& entry, Time now) {
  entry.permit.admit(now);
  const bool may_wait = entry.on_routed && state_.settings.queue.max_length != 0 && entry.request->has_prefill;
  std::variant<Routed, Deferred> result = evaluate(entry, may_wait ? Wait::allowed : Wait::impossible, {}, now);
  if (auto* routed = std::get_if<Routed>(&result)) return unless_filtered(entry, std::move(*routed), now);
  const Deferred& deferred = std::get<Deferred>(result);
  if (deferred.is_for_turn) {
    lines_.line_up(entry, now);
    wake_by(now);
    // A tenant that has filled the queue makes way for the others.
    if (lines_.queue().size() >= state_.settings.queue.max_length && entry.permit.may_queue() &&
        entry.stake.blame() < 1) {
      if (const std::optional<Entry> excess = lines_.take_excess())
        excess->on_routed(Refusal{Refusal::Reason::queue_full});
    }
    return hold(entry, lines_.queue());
  }
  if (deferred.decision.action == KVR_WAIT_FOR_ROOM) return wait_for_room(entry, deferred, now);
  entry.stake.deferred();
  entry.priority = deferred.decision.priority;
  entry.awaited = deferred.awaited;
  remind(deferred, now);
  if (deferred.pool->queue.size() < kShortQueue) state_.changes.mark_dirty(deferred.awaited);
  return hold(entry, deferred.pool->queue);
}

void AdmissionQueue::admit_held(Entry& entry, Time now) {
  if (std::optional<Routed> routed = admit(entry, now)) entry.on_routed(std::move(*routed));
}

std::optional<Routed> AdmissionQueue::unless_filtered(Entry& entry, Routed routed, Time now) {
  // A retry's client is better served by the error that it has had.
  if (!is_filtered(routed) || !entry.on_routed || !entry.request->failed_workers.empty() ||
      state_.settings.queue.max_length == 0 || now - entry.since >= state_.settings.queue.max_wait)
    return routed;
  // It will come again as a new request does.
  entry.place = {};
  entry.stake = {};
  entry.priority = entry.turn = 0;
  entry.permit.set_queued(false);
  wake_by(now);
  return hold(entry, filtered_.queue());
}

void AdmissionQueue::deliver(Entry entry, Routed routed, Time now) {
  if (std::optional<Routed> answer = unless_filtered(entry, std::move(routed), now))
    entry.on_routed(std::move(*answer));
}

std::optional<Routed> AdmissionQueue::hold(Entry& entry, WaitQueue& queue) {
  const bool is_full = !entry.on_routed || queue.size() >= state_.settings.queue.max_length;
  if (!entry.permit.may_queue() || (is_full && &queue == &over_limit_)) return over_its_limit(entry, entry.since);
  if (is_full) return Refusal{Refusal::Reason::queue_full};
  entry.permit.set_queued(true);
  wake_by(entry.since + state_.settings.queue.max_wait);
  queue.add(std::move(entry));
  return std::nullopt;
}

std::optional<Routed> AdmissionQueue::wait_for_room(Entry& entry, const Deferred& deferred, Time now) {
  Pool& pool = *deferred.pool;
  if (is_room_closed_) return Refusal{Refusal::Reason::stopping};
  entry.permit.set_queued(false);
  entry.permit.step_back();  // Or cold conversations would keep their tenant's warm ones out.
  if (!entry.permit.may_queue()) return over_its_limit(entry, now);
  if (pool.room.size() >= state_.settings.queue.max_length) return Refusal{Refusal::Reason::queue_full};
  entry.permit.set_queued(true);
  entry.place = {};  // It costs the workers nothing while it waits, so it is no sign of an overload.
  entry.priority = deferred.decision.priority;
  entry.awaited = deferred.awaited;
  ++pool.stats->waits_for_room;
  Context& context = selector_.context();
  entry.turn = entry.stake.wait_for_room(entry.has_kept_place(), context.prompt().chain().tokens);
  pool.room.add(context.model().canonical, std::move(entry), context.prompt().chain().tokens);
  wake_by(now);
  return std::nullopt;
}

bool AdmissionQueue::withdraw(Held held, Time now) {
  if (over_limit_.take(held.ticket) || lines_.queue().take(held.ticket) || filtered_.queue().take(held.ticket))
    return true;
  return std::ranges::any_of(state_.pools.all(), [&](const auto& pool) {
    std::optional<Entry> entry = pool->room.take(held.ticket);
    if (entry) pool->room.keep_place(*entry, now + kPlaceKept, now);
    if (!entry) entry = pool->queue.take(held.ticket);
    if (entry) state_.changes.mark_dirty(entry->awaited);
    return entry.has_value();
  });
}

bool AdmissionQueue::waits_for_room(Held held) const {
  return std::ranges::any_of(state_.pools.all(), [&](const auto& pool) { return pool->room.has(held.ticket); });
}

void AdmissionQueue::close_room() {
  is_room_closed_ = true;
  for (const std::unique_ptr<Pool>& pool : state_.pools.all()) {
    for (auto& [model, line] : pool->room.lines()) {
      while (!line.empty()) pool->room.take(line.oldest()->ticket)->on_routed(Refusal{Refusal::Reason::stopping});
    }
  }
}

void AdmissionQueue::process_room(Pool& pool, WaitQueue& line, Time now) {
  const Duration longest = state_.settings.queue.max_wait_for_room;
  while (!line.empty() && now - line.oldest()->since >= longest) {
    const std::optional<Entry> entry = pool.room.take(line.oldest()->ticket);
    pool.room.keep_place(*entry, now + kPlaceKept, now);
    ++pool.stats->refused_for_room;
    entry->on_routed(Refusal{Refusal::Reason::no_room});
  }
  for (std::size_t placed = 0; !line.empty(); ++placed) {
    if (placed == kPlacementsPerRound) return wake_by(now);
    const Entry& first = *line.first_after(WaitQueue::kBeforeAll);
    std::variant<Routed, Deferred> result = evaluate(first, Wait::allowed, first.awaited, now);
    if (const auto* deferred = std::get_if<Deferred>(&result)) {
      const double retry_s =
          deferred->decision.retry_s > 0 ? std::clamp(deferred->decision.retry_s, kShortestRetryS, 3600.0) : 3600;
      return wake_by(std::min(now + from_seconds(retry_s), line.oldest()->since + longest));
    }
    Entry entry = *pool.room.take(first.ticket);
    if (is_filtered(std::get<Routed>(result))) {
      pool.room.keep_place(entry, now + kPlaceKept, now);
      // Its wait for a filter begins now, but only once, so that it cannot wait for ever.
      if (!std::exchange(entry.was_filtered_in_room, true)) entry.in_line += now - std::exchange(entry.since, now);
    }
    deliver(std::move(entry), std::get<Routed>(std::move(result)), now);
  }
}

void AdmissionQueue::remind(const Deferred& deferred, Time now) {
  if (!(deferred.decision.retry_s > 0)) return;
  const Time when = now + from_seconds(std::clamp(deferred.decision.retry_s, kShortestRetryS, 3600.0));
  deferred.pool->queue.remind(deferred.awaited, when);
  wake_by(when);
}

std::size_t AdmissionQueue::size() const {
  std::size_t count = over_limit_.size() + lines_.queue().size() + filtered_.queue().size();
  for (const std::unique_ptr<Pool>& pool : state_.pools.all()) count += pool->queue.size() + pool->room.size();
  return count;
}

bool AdmissionQueue::evaluate_again(Pool& pool, const Entry& entry, Wait wait, Time now) {
  entry.evaluated_in = rounds_;
  std::variant<Routed, Deferred> result = evaluate(entry, wait, entry.awaited, now);
  if (auto* routed = std::get_if<Routed>(&result)) {
    // In the filters' line it would not see the requests ahead of it, and so would come straight back.
    if (wait == Wait::allowed && is_filtered(*routed) && selector_.context().has_tentative()) return false;
    deliver(*pool.queue.take(entry.ticket), std::move(*routed), now);
    return true;
  }
  const Deferred& deferred = std::get<Deferred>(result);
  if (deferred.decision.action == KVR_WAIT_FOR_ROOM) {
    Entry moved = *pool.queue.take(entry.ticket);
    if (std::optional<Routed> refused = wait_for_room(moved, deferred, now)) moved.on_routed(std::move(*refused));
    return true;
  }
  pool.queue.update(entry, deferred.decision.priority, deferred.awaited);
  selector_.context().book_tentatively(deferred.decision);
  remind(deferred, now);
  if (deferred.pool == &pool) return false;
  wake_by(entry.since + state_.settings.queue.max_wait);
  deferred.pool->queue.add(*pool.queue.take(entry.ticket));
  return true;
}

void AdmissionQueue::process(Time now) {
  if (!state_.changes.is_fleet_dirty && state_.changes.dirty.empty() && !state_.tenants.has_freed() && now < next_wake_)
    return;
  const bool has_fleet_changed = std::exchange(state_.changes.is_fleet_dirty, false);
  next_wake_ = kNever;
  ++rounds_;
  process_tenants(now);
  for (const std::unique_ptr<Pool>& pool : state_.pools.all()) {
    if (!pool->queue.empty()) process_pool(*pool, has_fleet_changed, now);
    for (auto& [model, line] : pool->room.lines()) process_room(*pool, line, now);
    std::erase_if(pool->room.lines(), [](const auto& line) { return line.second.empty(); });
  }
  state_.changes.dirty.clear();
  if (!lines_.queue().empty()) process_lines(now);
  if (!filtered_.queue().empty())
    wake_by(filtered_.release([&](Entry& entry) { admit_held(entry, now); }, state_.settings.queue.max_wait, now));
  // A request that was refused in this round has made room for another of its tenant's.
  if (state_.tenants.has_freed()) wake_by(now);
  if (size() == 0) next_wake_ = kNever;
  assert(size() == 0 || next_wake_ != kNever);  // No request is forgotten.
}

void AdmissionQueue::process_tenants(Time now) {
  for (const std::uint64_t tenant : state_.tenants.take_freed()) {
    for (const Entry* next = over_limit_.first_waiting_for(tenant); next != nullptr && next->permit.may_be_admitted();
         next = over_limit_.first_waiting_for(tenant)) {
      Entry entry = *over_limit_.take(next->ticket);
      admit_held(entry, now);
    }
  }
  while (const Entry* oldest = over_limit_.oldest()) {
    const Time due = oldest->since + state_.settings.queue.max_wait;
    if (now < due) return wake_by(due);
    const Refusal refusal = over_its_limit(*oldest, now);
    over_limit_.take(oldest->ticket)->on_routed(refusal);
  }
}

void AdmissionQueue::process_lines(Time now) {
  WaitQueue& queue = lines_.queue();
  while (!queue.empty() && now - queue.oldest()->since >= state_.settings.queue.max_wait_for_room)
    queue.take(queue.oldest()->ticket)->on_routed(Refusal{Refusal::Reason::overloaded});
  state_.ledger.release_guessed_prefills(now);
  wake_by(lines_.release([&](Entry& entry) { admit_held(entry, now); }, kPlacementsPerRound, now));
}

// One pass over a pool's queue, in which a request is evaluated once at most.
class AdmissionQueue::Round {
 public:
  Round(AdmissionQueue& owner, Pool& pool, Time now) : owner_(owner), pool_(pool), now_(now) {}

  void place_overdue() {
    for (; !queue_.empty() && now_ - queue_.oldest()->since >= owner_.state_.settings.queue.max_wait && !is_full();
         ++placed_)
      owner_.evaluate_again(pool_, *queue_.oldest(), Wait::over, now_);
  }

  // From the head of the queue on, until this round has seen that many deferrals.
  void evaluate_first(std::size_t deferrals) {
    for (WaitQueue::Rank rank = WaitQueue::kBeforeAll; deferred_ < deferrals && !is_full();) {
      const Entry* entry = queue_.first_after(rank);
      if (entry == nullptr) break;
      rank = entry->rank();
      evaluate(*entry);
    }
  }

  // The requests that wait for this worker, until any request in this round has been deferred for it.
  void evaluate_waiting_for(const Worker& worker) {
    while (!owner_.selector_.context().has_tentative(worker) && !is_full()) {
      const Entry* entry = queue_.first_waiting_for(worker.handle.slot);
      if (entry == nullptr || !evaluate(*entry)) break;
    }
  }

  void evaluate_all() {
    evaluate_first(kDeferralsPerRound);
    // The head of the queue may all be waiting for other workers, as it does with several models.
    if (deferred_ < kDeferralsPerRound) return;
    for (const std::uint32_t slot : owner_.state_.changes.dirty) {
      if (const Worker* worker = owner_.state_.registry.workers().at(slot)) evaluate_waiting_for(*worker);
    }
    const std::vector<Worker*>& workers = owner_.state_.registry.workers().all();
    const std::size_t start = mix(0, owner_.rounds_) >> 32U;
    for (std::size_t i = 0; i < workers.size() && deferred_ < 2 * kDeferralsPerRound; ++i)
      evaluate_waiting_for(*workers[(start + i) % workers.size()]);
  }

  bool is_full() const { return placed_ >= kPlacementsPerRound; }
  std::size_t deferred() const { return deferred_; }

 private:
  // Returns whether the entry has left the queue.
  bool evaluate(const Entry& entry) {
    if (entry.evaluated_in == owner_.rounds_) return false;
    const bool left = owner_.evaluate_again(pool_, entry, Wait::allowed, now_);
    ++(left ? placed_ : deferred_);
    return left;
  }

  AdmissionQueue& owner_;
  Pool& pool_;
  WaitQueue& queue_ = pool_.queue;
  Time now_;
  std::size_t placed_ = 0, deferred_ = 0;
};

void AdmissionQueue::process_pool(Pool& pool, bool has_fleet_changed, Time now) {
  WaitQueue& queue = pool.queue;
  state_.ledger.release_guessed_prefills(now);
  while (queue.next_reminder() <= now) state_.changes.got_room(queue.take_reminder());
  paid_until_ = std::max(paid_until_, now - kCredit);
  const bool can_pay = paid_until_ <= now;
  const bool is_short = queue.size() <= kShortQueue;
  if (!pool.owed_round && !has_fleet_changed) has_fleet_changed = std::exchange(state_.changes.is_fleet_dirty, false);
  pool.owed_round = pool.owed_round || has_fleet_changed || is_short;

  Round round(*this, pool, now);
  round.place_overdue();
  if (!pool.owed_round || !can_pay) {
    for (const std::uint32_t slot : state_.changes.dirty) {
      const Worker* worker = state_.registry.workers().at(slot);
      if (worker == nullptr || (worker->pool != pool.members && worker->spec->role != Role::prefill)) continue;
      round.evaluate_first(1);
      round.evaluate_waiting_for(*worker);
      // Some request further back may be glad of a worker that has nothing to do, or must leave one that is down.
      pool.owed_round = pool.owed_round || (worker->usable(now) ? worker->backlog.all().count == 0
                                                                : queue.first_waiting_for(slot) != nullptr);
    }
  } else if (is_short) {
    queue.clear_reminders();
  }
  if (pool.owed_round && can_pay) {
    round.evaluate_all();
    paid_until_ += round.deferred() * kPricePerDeferral;
    pool.owed_round = false;
  }
  selector_.context().clear_tentative();

  if (queue.empty()) return queue.clear_reminders();
  pool.owed_round = pool.owed_round || round.is_full();
  if (pool.owed_round) wake_by(round.is_full() ? now : paid_until_);
  wake_by(std::min(queue.next_reminder(), queue.oldest()->since + state_.settings.queue.max_wait));
}

}  // namespace kvroute
