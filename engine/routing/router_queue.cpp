// The Router's handling of requests that wait: for their tenant's turn, or because a strategy has deferred them.
#include "engine/routing/router.hpp"

namespace kvroute {
namespace {

// These bound the work of one round. What is left over gets another round at once, behind whoever waits for the lock.
constexpr std::size_t kDeferralsPerRound = 64;
constexpr std::size_t kPlacementsPerRound = 256;
// A plugin cannot make the router spin.
constexpr double kShortestRetryS = 0.002;

}  // namespace

Routed Router::route(const Request& request, Time now, OnRouted on_routed) {
  ledger_.release_guessed_prefills(now);
  const Held held{++tickets_};
  Entry entry{held.ticket, &request, std::move(on_routed), now, tenants_.seat(request.tenant, settings_.tenants)};
  std::optional<Routed> routed;
  // A retry has had its turn.
  if (entry.seat.may_be_admitted() || !request.failed_workers.empty()) {
    routed = admit(entry, now);
  } else {
    entry.awaited = entry.seat.tenant_number();
    routed = hold(entry, over_limit_);
  }
  return routed ? std::move(*routed) : held;
}

// Asks the strategy for the first time. Nothing if the entry has gone into a queue.
std::optional<Routed> Router::admit(Entry& entry, Time now) {
  entry.seat.admit();
  std::variant<Routed, Deferred> result = offer(entry, entry.on_routed && settings_.queue.max_length != 0, now);
  if (auto* routed = std::get_if<Routed>(&result)) return std::move(*routed);
  const auto& [pool, decision] = std::get<Deferred>(result);
  entry.priority = decision.priority;
  entry.awaited = candidates_[decision.worker]->handle.slot;
  changed_ = true;
  return hold(entry, pool->queue);
}

std::optional<Routed> Router::hold(Entry& entry, WaitQueue& queue) {
  const bool is_full = !entry.on_routed || queue.size() >= settings_.queue.max_length;
  if (!entry.seat.may_queue() || (is_full && &queue == &over_limit_)) return Refusal{Refusal::Reason::tenant_full};
  if (is_full) return Refusal{Refusal::Reason::queue_full};
  entry.seat.set_queued(true);
  wake_by(entry.since + settings_.queue.max_wait);
  queue.add(std::move(entry));
  return std::nullopt;
}

bool Router::withdraw(Held held) {
  const bool found = over_limit_.take(held.ticket) || std::ranges::any_of(pools_.all(), [&](const auto& pool) {
                       return pool->queue.take(held.ticket).has_value();
                     });
  changed_ = changed_ || found;
  return found;
}

std::size_t Router::held() const {
  std::size_t count = over_limit_.size();
  for (const std::unique_ptr<Pool>& pool : pools_.all()) count += pool->queue.size();
  return count;
}

// Returns whether it has left this pool's queue.
bool Router::offer_again(Pool& pool, Entry& entry, bool may_wait, Time now) {
  entry.offered_in = rounds_;
  std::variant<Routed, Deferred> result = offer(entry, may_wait, now);
  if (auto* routed = std::get_if<Routed>(&result)) {
    pool.queue.take(entry.ticket)->on_routed(std::move(*routed));
    return true;
  }
  const auto& [chosen, decision] = std::get<Deferred>(result);
  pool.queue.update(entry, decision.priority, candidates_[decision.worker]->handle.slot);
  context_.book_tentatively(decision.worker);
  if (decision.retry_s > 0) wake_by(now + from_seconds(std::clamp(decision.retry_s, kShortestRetryS, 3600.0)));
  if (chosen == &pool) return false;
  wake_by(entry.since + settings_.queue.max_wait);
  chosen->queue.add(*pool.queue.take(entry.ticket));
  return true;
}

void Router::settle(Time now) {
  if (!std::exchange(changed_, false) && now < next_wake_) return;
  next_wake_ = kNever;
  ++rounds_;
  settle_tenants(now);
  for (const std::unique_ptr<Pool>& pool : pools_.all()) {
    if (!pool->queue.empty()) settle(*pool, now);
  }
  // A request that was refused in this round has made room for another of its tenant's.
  if (tenants_.has_freed()) wake_by(now);
  if (held() == 0) next_wake_ = kNever;
}

void Router::settle_tenants(Time now) {
  for (const std::uint64_t tenant : tenants_.take_freed()) {
    for (const Entry* next = over_limit_.first_waiting_for(tenant); next != nullptr && next->seat.may_be_admitted();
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

void Router::settle(Pool& pool, Time now) {
  WaitQueue& queue = pool.queue;
  ledger_.release_guessed_prefills(now);
  std::size_t placed = 0;
  std::size_t deferred = 0;
  const auto offer_once = [&](Entry& entry) {
    if (entry.offered_in != rounds_) ++(offer_again(pool, entry, true, now) ? placed : deferred);
  };

  for (; !queue.empty() && now - queue.oldest()->since >= settings_.queue.max_wait && placed < kPlacementsPerRound;
       ++placed) {
    offer_again(pool, *queue.oldest(), false, now);
  }
  for (WaitQueue::Rank rank = WaitQueue::kBeforeAll; deferred < kDeferralsPerRound && placed < kPlacementsPerRound;) {
    Entry* entry = queue.first_after(rank);
    if (entry == nullptr) break;
    rank = entry->rank();
    offer_once(*entry);
  }
  // The head of the queue may all be waiting for other workers, as it does with several models.
  if (deferred == kDeferralsPerRound) {
    for (const Worker* worker : registry_.workers().all()) {
      if (deferred == 2 * kDeferralsPerRound) break;
      Entry* entry = context_.has_tentative(*worker) ? nullptr : queue.first_waiting_for(worker->handle.slot);
      if (entry != nullptr) offer_once(*entry);
    }
  }
  context_.clear_tentative();
  if (!queue.empty()) wake_by(placed >= kPlacementsPerRound ? now : queue.oldest()->since + settings_.queue.max_wait);
}

}  // namespace kvroute
