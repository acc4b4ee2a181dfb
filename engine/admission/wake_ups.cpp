#include "engine/admission/wake_ups.hpp"

namespace kvroute {
namespace {

using Kind = WakeKey::Kind;

// What is left over gets another round at once, behind whoever waits for the lock.
constexpr std::size_t kMostInRound = 256;
// A sweep takes twice this many, and a queue of half this many gets one at each event.
constexpr std::size_t kSweep = 64;
// Sweeps may evaluate 10,000 waiters a second in vain, and those of a tenth of a second at once.
constexpr std::chrono::microseconds kPriceInVain(100);
// A filter that is slow to turn waiters down is asked about them for a fifth of the time.
constexpr int kTimeOverShare = 5;
// A filter may go by the time, or by anything else that brings no event.
constexpr std::chrono::milliseconds kTenthOfSecond(100);

}  // namespace

void WakeUps::added(const Waiter& waiter, Time now) {
  wake_by(waiter.deadline);
  if (waiter.waits_for.kind == Kind::filter) wake_by(now + kTenthOfSecond);
  // It has not seen the requests that were deferred before it, nor they it.
  if (waiter.waits_for.kind == Kind::worker && waiters_.count(Kind::worker) <= kSweep / 2) wake_by(now);
  if (waiter.waits_for.kind == Kind::room) wake_by(now);
}

void WakeUps::remind(WakeKey line, Time when) {
  Time& earliest = reminded_at_.try_emplace(line, kNever).first->second;
  if (when >= earliest) return;
  reminders_.erase({std::exchange(earliest, when), line});
  reminders_.emplace(when, line);
  wake_by(when);
}

void WakeUps::wake(const Waiter* waiter) {
  if (waiter != nullptr && waiter->evaluated_in != rounds_) due_.insert(waiter->rank);
}

void WakeUps::wake_concerned(Time now) {
  for (const auto& [key, waiter] : waiters_.by_deadline()) {
    if (key.first > now || due_.size() >= kMostInRound) break;
    wake(waiter);
  }
  while (!reminders_.empty() && reminders_.begin()->first <= now) {
    const WakeKey line = reminders_.extract(reminders_.begin()).value().second;
    reminded_at_.erase(line);
    if (line.kind == Kind::worker) state_.changes.got_room(line.id);
    wake(waiters_.first_in(line));
  }
  for (const std::uint64_t tenant : tenants_.take_freed()) wake(waiters_.first_in({Kind::tenant, tenant}));
  // Any worker may be the one for these lines, and they are few.
  const Waiter* first = waiters_.first_after({Kind::fleet, 0});
  for (std::size_t i = 0; i < kSweep && first != nullptr && first->waits_for.kind <= Kind::room; ++i) {
    wake(first);
    first = waiters_.first_after(first->waits_for);
  }
  owes_sweep_ = owes_sweep_ || (first != nullptr && first->waits_for.kind <= Kind::room);

  const std::map<Rank, Waiter*>& deferred = waiters_.by_rank(Kind::worker);
  for (const std::uint32_t slot : state_.changes.dirty) {
    const Worker* worker = state_.registry.workers().at(slot);
    if (worker == nullptr || deferred.empty()) continue;
    const Waiter* waiter = waiters_.first_in({Kind::worker, slot});
    wake(deferred.begin()->second);
    wake(waiter);
    // Some request further back may be glad of a worker that has nothing to do, or must leave one that is down.
    owes_sweep_ = owes_sweep_ || (worker->usable(now) ? worker->backlog.all().count == 0 : waiter != nullptr);
  }
  owes_sweep_ = owes_sweep_ || state_.changes.is_fleet_dirty || waiters_.count(Kind::filter) != 0 ||
                (!deferred.empty() && deferred.size() <= kSweep / 2);
}

void WakeUps::sweep() {
  for (const Kind kind : {Kind::worker, Kind::filter}) {
    const std::map<Rank, Waiter*>& ranked = waiters_.by_rank(kind);
    auto next = ranked.begin();
    for (std::size_t i = 0; i < kSweep && next != ranked.end(); ++i) wake((next++)->second);
  }
  // What is owed while the sweeps are on their way has to wait for them to begin again.
  if (!swept_to_) owes_sweep_ = false;
  for (std::size_t i = 0; i < kSweep; ++i) {
    const Waiter* first = waiters_.first_after(swept_to_.value_or(WakeKey()));
    if (first == nullptr) return swept_to_.reset();
    swept_to_ = first->waits_for;
    wake(first);
  }
}

void WakeUps::run_round(const std::function<void(Waiter&)>& evaluate, Time now) {
  Changes& changes = state_.changes;
  if (!changes.is_fleet_dirty && changes.dirty.empty() && !tenants_.has_freed() && now < next_) return;
  next_ = kNever;
  ++rounds_;
  if (changes.is_fleet_dirty) {
    // The requests of one line may no longer have the same candidates, so its first cannot stand for the others.
    for (const Kind kind : {Kind::fleet, Kind::room}) {
      for (const auto& [rank, waiter] : std::map(waiters_.by_rank(kind)))
        waiters_.refile(*waiter, rank, waiter->waits_for, std::min(waiter->deadline, now));
    }
  }
  wake_concerned(now);
  changes.dirty.clear();
  changes.is_fleet_dirty = false;
  paid_until_ = std::max(paid_until_, now - kTenthOfSecond);
  const bool sweeps = (owes_sweep_ || swept_to_) && paid_until_ <= now;
  if (sweeps) sweep();

  std::size_t moved = 0;
  while (!due_.empty() && moved < kMostInRound) {
    const std::uint64_t ticket = due_.extract(due_.begin()).value().ticket;
    Waiter* waiter = waiters_.find(ticket);
    if (waiter == nullptr || std::exchange(waiter->evaluated_in, rounds_) == rounds_) continue;
    const WakeKey line = waiter->waits_for;
    const auto read_stopwatch = [&] { return line.kind == Kind::filter ? state_.settings.read_stopwatch() : Time(); };
    const Time started = read_stopwatch();
    evaluate(*waiter);
    const Waiter* first = waiters_.first_in(line);
    const bool still_waits = waiters_.find(ticket) != nullptr;
    if (!still_waits || waiter->waits_for != line)
      ++moved;
    else if (sweeps)
      paid_until_ += std::max<Duration>(kPriceInVain, kTimeOverShare * (read_stopwatch() - started));
    // Otherwise whole lines would move to and fro, as the strategy and the host hold them by turns.
    if (!still_waits || line.kind != Kind::worker || waiter->waits_for.kind != Kind::fleet) wake(first);
  }

  if (waiters_.size() == 0) {
    due_.clear();
    owes_sweep_ = false;
    swept_to_.reset();
    next_ = kNever;
    return;
  }
  if (!due_.empty() || tenants_.has_freed()) wake_by(now);
  if (owes_sweep_ || swept_to_) wake_by(std::max(paid_until_, now));
  if (waiters_.count(Kind::filter) != 0) wake_by(now + kTenthOfSecond);
  if (!reminders_.empty()) wake_by(reminders_.begin()->first);
  wake_by(std::max(waiters_.by_deadline().begin()->first.first, now));
}

}  // namespace kvroute
