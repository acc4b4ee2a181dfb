// The Router's handling of requests that wait: for their tenant's turn, or because a strategy has deferred them.
#include "engine/routing/router.hpp"

namespace kvroute {
namespace {

// These bound the work of one round. What is left over gets another round at once, behind whoever waits for the lock.
constexpr std::size_t kDeferralsPerRound = 64;
constexpr std::size_t kPlacementsPerRound = 256;
// Up to this many requests are all offered again at each event. Of more, only those that the event concerns.
constexpr std::size_t kShortQueue = 32;
// Going through a queue may take 10,000 fruitless offers a second, and those of a tenth of a second at once.
constexpr std::chrono::microseconds kPricePerOffer(100);
constexpr std::chrono::milliseconds kCredit(100);
// With more workers than this changed at once, the whole fleet counts as changed.
constexpr std::size_t kMaxDirty = 64;
// A plugin cannot make the router spin.
constexpr double kShortestRetryS = 0.002;

}  // namespace

Routed Router::route(const Request& request, Time now, OnRouted on_routed) {
  ledger_.release_guessed_prefills(now);
  const Held held{++tickets_};
  Entry entry{held.ticket, &request, std::move(on_routed), now, tenants_.permit(request.tenant, settings_.tenants)};
  std::optional<Routed> routed;
  // A retry has had its turn.
  if (entry.permit.may_be_admitted() || !request.failed_workers.empty()) {
    routed = admit(entry, now);
  } else {
    entry.awaited = entry.permit.tenant_number();
    routed = hold(entry, over_limit_);
  }
  return routed ? std::move(*routed) : held;
}

// Asks the strategy for the first time. Nothing if the entry has gone into a queue.
std::optional<Routed> Router::admit(Entry& entry, Time now) {
  entry.permit.admit();
  const bool may_wait = entry.on_routed && settings_.queue.max_length != 0 && entry.request->has_prefill;
  std::variant<Routed, Deferred> result = offer(entry, may_wait, now);
  if (auto* routed = std::get_if<Routed>(&result)) return std::move(*routed);
  const auto& [pool, decision] = std::get<Deferred>(result);
  entry.priority = decision.priority;
  entry.awaited = candidates_[decision.worker]->handle.slot;
  remind(*pool, decision, now);
  if (pool->queue.size() < kShortQueue) mark_dirty(entry.awaited);
  return hold(entry, pool->queue);
}

std::optional<Routed> Router::hold(Entry& entry, WaitQueue& queue) {
  const bool is_full = !entry.on_routed || queue.size() >= settings_.queue.max_length;
  if (!entry.permit.may_queue() || (is_full && &queue == &over_limit_)) return Refusal{Refusal::Reason::tenant_full};
  if (is_full) return Refusal{Refusal::Reason::queue_full};
  entry.permit.set_queued(true);
  wake_by(entry.since + settings_.queue.max_wait);
  queue.add(std::move(entry));
  return std::nullopt;
}

bool Router::withdraw(Held held) {
  if (over_limit_.take(held.ticket)) return true;
  return std::ranges::any_of(pools_.all(), [&](const auto& pool) {
    const std::optional<Entry> entry = pool->queue.take(held.ticket);
    if (entry) mark_dirty(entry->awaited);
    return entry.has_value();
  });
}

void Router::mark_dirty(std::uint32_t slot) {
  if (dirty_.size() == kMaxDirty) {
    changed_ = true;
  } else if (std::ranges::find(dirty_, slot) == dirty_.end()) {
    dirty_.push_back(slot);
  }
}

void Router::remind(Pool& pool, const kvr_decision& deferral, Time now) {
  if (!(deferral.retry_s > 0)) return;
  const Time when = now + from_seconds(std::clamp(deferral.retry_s, kShortestRetryS, 3600.0));
  pool.queue.remind(candidates_[deferral.worker]->handle.slot, when);
  wake_by(when);
}

std::size_t Router::held() const {
  std::size_t count = over_limit_.size();
  for (const std::unique_ptr<Pool>& pool : pools_.all()) count += pool->queue.size();
  return count;
}

// Returns whether it has left this pool's queue.
bool Router::offer_again(Pool& pool, Entry& entry, bool may_wait, Time now) {
  entry.offered_in = rounds_;
  std::variant<Routed, Deferred> result = offer(entry, may_wait, now, entry.awaited);
  if (auto* routed = std::get_if<Routed>(&result)) {
    pool.queue.take(entry.ticket)->on_routed(std::move(*routed));
    return true;
  }
  const auto& [chosen, decision] = std::get<Deferred>(result);
  pool.queue.update(entry, decision.priority, candidates_[decision.worker]->handle.slot);
  context_.book_tentatively(decision.worker);
  remind(*chosen, decision, now);
  if (chosen == &pool) return false;
  wake_by(entry.since + settings_.queue.max_wait);
  chosen->queue.add(*pool.queue.take(entry.ticket));
  return true;
}

void Router::process_queue(Time now) {
  if (!changed_ && dirty_.empty() && now < next_wake_) return;
  const bool fleet_changed = std::exchange(changed_, false);
  next_wake_ = kNever;
  ++rounds_;
  settle_tenants(now);
  for (const std::unique_ptr<Pool>& pool : pools_.all()) {
    if (!pool->queue.empty()) process_queue(*pool, fleet_changed, now);
  }
  dirty_.clear();
  // A request that was refused in this round has made room for another of its tenant's.
  if (tenants_.has_freed()) wake_by(now);
  if (held() == 0) next_wake_ = kNever;
}

void Router::settle_tenants(Time now) {
  for (const std::uint64_t tenant : tenants_.take_freed()) {
    for (const Entry* next = over_limit_.first_waiting_for(tenant); next != nullptr && next->permit.may_be_admitted();
         next = over_limit_.first_waiting_for(tenant)) {
      Entry entry = *over_limit_.take(next->ticket);
      if (std::optional<Routed> routed = admit(entry, now)) entry.on_routed(std::move(*routed));
    }
  }
  while (const Entry* oldest = over_limit_.oldest()) {
    const Time due = oldest->since + settings_.queue.max_wait;
    if (now < due) return wake_by(due);
    over_limit_.take(oldest->ticket)->on_routed(Refusal{Refusal::Reason::tenant_full});
  }
}

// One pass over a pool's queue, in which a request is offered once at most.
class Router::Round {
 public:
  Round(Router& router, Pool& pool, Time now) : router_(router), pool_(pool), now_(now) {}

  void place_overdue() {
    for (; !queue_.empty() && now_ - queue_.oldest()->since >= router_.settings_.queue.max_wait && !is_full();
         ++placed_)
      router_.offer_again(pool_, *queue_.oldest(), false, now_);
  }

  // From the head on, until `deferrals` have stayed in this round.
  void offer_first(std::size_t deferrals) {
    for (WaitQueue::Rank rank = WaitQueue::kBeforeAll; deferred_ < deferrals && !is_full();) {
      Entry* entry = queue_.first_after(rank);
      if (entry == nullptr) break;
      rank = entry->rank();
      offer(*entry);
    }
  }

  // Until one stays, or unless one ahead of them waits for it too.
  void offer_waiting_for(const Worker& worker) {
    while (!router_.context_.has_tentative(worker) && !is_full()) {
      Entry* entry = queue_.first_waiting_for(worker.handle.slot);
      if (entry == nullptr || !offer(*entry)) break;
    }
  }

  void go_through() {
    offer_first(kDeferralsPerRound);
    // The head of the queue may all be waiting for other workers, as it does with several models.
    if (deferred_ < kDeferralsPerRound) return;
    for (const std::uint32_t slot : router_.dirty_) {
      if (const Worker* worker = router_.registry_.workers().at(slot)) offer_waiting_for(*worker);
    }
    const std::vector<Worker*>& workers = router_.registry_.workers().all();
    const std::size_t start = mix(0, router_.rounds_) >> 32U;
    for (std::size_t i = 0; i < workers.size() && deferred_ < 2 * kDeferralsPerRound; ++i)
      offer_waiting_for(*workers[(start + i) % workers.size()]);
  }

  bool is_full() const { return placed_ >= kPlacementsPerRound; }
  std::size_t deferred() const { return deferred_; }

 private:
  // Returns whether it has left the queue.
  bool offer(Entry& entry) {
    if (entry.offered_in == router_.rounds_) return false;
    const bool left = router_.offer_again(pool_, entry, true, now_);
    ++(left ? placed_ : deferred_);
    return left;
  }

  Router& router_;
  Pool& pool_;
  WaitQueue& queue_ = pool_.queue;
  Time now_;
  std::size_t placed_ = 0, deferred_ = 0;
};

void Router::process_queue(Pool& pool, bool fleet_changed, Time now) {
  WaitQueue& queue = pool.queue;
  ledger_.release_guessed_prefills(now);
  while (queue.next_reminder() <= now) got_room(queue.take_reminder());
  offers_paid_until_ = std::max(offers_paid_until_, now - kCredit);
  const bool can_pay = offers_paid_until_ <= now;
  const bool is_short = queue.size() <= kShortQueue;
  pool.owed_round = pool.owed_round || fleet_changed || std::exchange(changed_, false) || is_short;

  Round round(*this, pool, now);
  round.place_overdue();
  if (!pool.owed_round || !can_pay) {
    for (const std::uint32_t slot : dirty_) {
      const Worker* worker = registry_.workers().at(slot);
      if (worker == nullptr || worker->pool != pool.members) continue;
      round.offer_first(1);
      round.offer_waiting_for(*worker);
      // Some request further back may be glad of a worker that has nothing to do, or must leave one that is down.
      pool.owed_round = pool.owed_round || (worker->usable(now) ? worker->backlog.all().count == 0
                                                                : queue.first_waiting_for(slot) != nullptr);
    }
  } else if (is_short) {
    queue.clear_reminders();
  }
  if (pool.owed_round && can_pay) {
    round.go_through();
    offers_paid_until_ += round.deferred() * kPricePerOffer;
    pool.owed_round = false;
  }
  context_.clear_tentative();

  if (queue.empty()) return queue.clear_reminders();
  pool.owed_round = pool.owed_round || round.is_full();
  if (pool.owed_round) wake_by(round.is_full() ? now : offers_paid_until_);
  wake_by(std::min(queue.next_reminder(), queue.oldest()->since + settings_.queue.max_wait));
}

}  // namespace kvroute
