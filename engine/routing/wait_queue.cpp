#include "engine/routing/wait_queue.hpp"

namespace kvroute {

void WaitQueue::index(Entry& entry) {
  by_rank_.emplace(entry.rank(), &entry);
  by_awaited_.emplace(std::pair(entry.awaited, entry.rank()), &entry);
}

void WaitQueue::unindex(const Entry& entry) {
  by_rank_.erase(entry.rank());
  by_awaited_.erase({entry.awaited, entry.rank()});
}

void WaitQueue::add(Entry entry) {
  const std::uint64_t ticket = entry.ticket;
  index(entries_.emplace(ticket, std::move(entry)).first->second);
}

void WaitQueue::update(Entry& entry, double priority, std::uint64_t awaited) {
  if (priority == entry.priority && awaited == entry.awaited) return;
  unindex(entry);
  entry.priority = priority;
  entry.awaited = awaited;
  index(entry);
}

std::optional<WaitQueue::Entry> WaitQueue::take(std::uint64_t ticket) {
  auto node = entries_.extract(ticket);
  if (node.empty()) return std::nullopt;
  unindex(node.mapped());
  return std::move(node.mapped());
}

void WaitQueue::remind(std::uint32_t slot, Time when) {
  if (slot >= reminded_at_.size()) reminded_at_.resize(slot + 1, kNever);
  if (when >= reminded_at_[slot]) return;
  reminders_.erase({std::exchange(reminded_at_[slot], when), slot});
  reminders_.emplace(when, slot);
}

std::uint32_t WaitQueue::take_reminder() {
  const std::uint32_t slot = reminders_.extract(reminders_.begin()).value().second;
  reminded_at_[slot] = kNever;
  return slot;
}

WaitQueue::Entry* WaitQueue::first_after(const Rank& rank) {
  const auto next = by_rank_.upper_bound(rank);
  return next == by_rank_.end() ? nullptr : next->second;
}

WaitQueue::Entry* WaitQueue::first_waiting_for(std::uint64_t awaited) {
  const auto next = by_awaited_.lower_bound({awaited, kBeforeAll});
  return next == by_awaited_.end() || next->first.first != awaited ? nullptr : next->second;
}

}  // namespace kvroute
