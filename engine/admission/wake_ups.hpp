#pragma once

#include "engine/admission/waiters.hpp"

namespace kvroute {

// Chooses the waiters that are evaluated again after an event. That happens under the router's lock, so the work must
// not grow with the queue.
//
// A *round* takes those whose deadline has come, and the first of each line that the event concerns. A *sweep* also
// takes the first few that strategies have deferred, and the firsts of a few other lines by turns. It is made where the
// event may concern any of them, and sweeps are rationed.
class WakeUps {
 public:
  WakeUps(Waiters& waiters, RouterState& state, TenantCounts& tenants)
      : waiters_(waiters), state_(state), tenants_(tenants) {}

  // Hands `evaluate` each waiter that is due, once and in the order of their ranks, unless nothing has happened.
  void run_round(const std::function<void(Waiter&)>& evaluate, Time now);
  // For a request that has just begun to wait.
  void added(const Waiter& waiter, Time now);
  // A strategy wants the line looked at again by then. Of one line's reminders, the earliest counts.
  void remind(WakeKey line, Time when);
  void wake_by(Time when) { next_ = std::min(next_, when); }
  Time next() const { return next_; }

 private:
  void wake(const Waiter* waiter);
  void wake_concerned(Time now);
  void sweep();

  Waiters& waiters_;
  RouterState& state_;
  TenantCounts& tenants_;
  std::set<Rank> due_;
  std::map<WakeKey, Time> reminded_at_;
  std::set<std::pair<Time, WakeKey>> reminders_;
  std::uint64_t rounds_ = 0;
  bool owes_sweep_ = false;
  std::optional<WakeKey> swept_to_;  // The last line, while sweeps are on their way through all.
  Time paid_until_ = Time::min();
  Time next_ = kNever;
};

}  // namespace kvroute
