#include "engine/admission/waiters.hpp"

#include <cassert>

namespace kvroute {

void Waiters::unfile(const Waiter& waiter) {
  by_rank_.at(static_cast<std::size_t>(waiter.waits_for.kind)).erase(waiter.rank);
  by_line_.erase({waiter.waits_for, waiter.rank});
  by_deadline_.erase({waiter.deadline, waiter.rank.ticket});
}

void Waiters::refile(Waiter& waiter, Rank rank, WakeKey waits_for, Time deadline) {
  assert(!std::isnan(rank.priority) && !std::isnan(rank.turn) && rank.ticket == waiter.rank.ticket);
  if (std::tie(waiter.rank, waiter.waits_for, waiter.deadline) == std::tie(rank, waits_for, deadline)) return;
  unfile(waiter);
  std::tie(waiter.rank, waiter.waits_for, waiter.deadline) = std::tie(rank, waits_for, deadline);
  by_rank_.at(static_cast<std::size_t>(waits_for.kind)).emplace(rank, &waiter);
  by_line_.emplace(std::pair(waits_for, rank), &waiter);
  by_deadline_.emplace(std::pair(deadline, rank.ticket), &waiter);
}

Waiter Waiters::take(Waiter& waiter) {
  unfile(waiter);
  return std::move(all_.extract(waiter.rank.ticket).mapped());
}

const std::map<Rank, Waiter*>& Waiters::of_commonest_kind() const {
  return *std::ranges::max_element(by_rank_, {}, &std::map<Rank, Waiter*>::size);
}

Waiter* Waiters::find(std::uint64_t ticket) {
  const auto found = all_.find(ticket);
  return found == all_.end() ? nullptr : &found->second;
}

Waiter* Waiters::first_in(WakeKey line) const {
  const auto next = by_line_.lower_bound({line, {INT32_MIN, false, -HUGE_VAL}});
  return next != by_line_.end() && next->first.first == line ? next->second : nullptr;
}

Waiter* Waiters::first_after(WakeKey line) const {
  const auto next = by_line_.lower_bound({line, {INT32_MAX, true, HUGE_VAL}});
  return next != by_line_.end() ? next->second : nullptr;
}

}  // namespace kvroute
