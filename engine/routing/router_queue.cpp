// The Router's handling of deferred requests.
#include <cmath>
#include <utility>

#include "engine/routing/router.hpp"

namespace kvroute {
namespace {

// These bound the work of one round. What is left over gets another round at once, behind whoever waits for the lock.
constexpr std::size_t kDeferralsPerRound = 64;
constexpr std::size_t kPlacementsPerRound = 256;
// A plugin cannot make the router spin.
constexpr double kShortestRetryS = 0.002;

}  // namespace

Held Router::hold(const Request& request, OnRouted on_routed, const kvr_decision& decision, Time now) {
  changed_ = true;
  return {queue_.add(request, std::move(on_routed), decision.priority, context_.workers()[decision.worker]->handle.slot,
                     now)};
}

// Returns whether it has left the queue.
bool Router::offer_again(WaitQueue::Entry& entry, bool may_wait, Time now) {
  entry.offered_in = rounds_;
  std::variant<Routed, Deferred> result = offer(*entry.request, now - entry.since, may_wait, now);
  if (auto* routed = std::get_if<Routed>(&result)) {
    queue_.remove(entry.ticket)(std::move(*routed));
    return true;
  }
  const kvr_decision& decision = std::get<Deferred>(result).decision;
  queue_.update(entry, decision.priority, context_.workers()[decision.worker]->handle.slot);
  context_.book_tentatively(decision.worker);
  if (decision.retry_s > 0) wake_by(now + from_seconds(std::clamp(decision.retry_s, kShortestRetryS, 3600.0)));
  return false;
}

void Router::settle(Time now) {
  if (!std::exchange(changed_, false) && now < next_wake_) return;
  next_wake_ = kNever;
  if (queue_.empty()) return;
  ledger_.release_guessed_prefills(now);
  ++rounds_;
  std::size_t placed = 0;
  std::size_t deferred = 0;
  const auto offer_once = [&](WaitQueue::Entry& entry) {
    if (entry.offered_in != rounds_) ++(offer_again(entry, true, now) ? placed : deferred);
  };

  for (; !queue_.empty() && now - queue_.oldest()->since >= settings_.queue.max_wait && placed < kPlacementsPerRound;
       ++placed) {
    offer_again(*queue_.oldest(), false, now);
  }
  for (WaitQueue::Rank rank(-HUGE_VAL, 0); deferred < kDeferralsPerRound && placed < kPlacementsPerRound;) {
    WaitQueue::Entry* entry = queue_.first_after(rank);
    if (entry == nullptr) break;
    rank = {entry->priority, entry->ticket};
    offer_once(*entry);
  }
  // The head of the queue may all be waiting for other workers, as it does with several models.
  if (deferred == kDeferralsPerRound) {
    for (const Worker* worker : registry_.workers().all()) {
      if (deferred == 2 * kDeferralsPerRound) break;
      WaitQueue::Entry* entry =
          context_.has_tentative(*worker) ? nullptr : queue_.first_waiting_for(worker->handle.slot);
      if (entry != nullptr) offer_once(*entry);
    }
  }
  context_.clear_tentative();

  if (queue_.empty()) {
    next_wake_ = kNever;
  } else {
    wake_by(placed >= kPlacementsPerRound ? now : queue_.oldest()->since + settings_.queue.max_wait);
  }
}

}  // namespace kvroute
