#include "engine/routing/wait_queue.hpp"

#include <cmath>

namespace kvroute {

void WaitQueue::index(const Entry& entry) {
  ranks_.emplace(entry.priority, entry.ticket);
  by_worker_.emplace(entry.awaited_slot, Rank(entry.priority, entry.ticket));
}

void WaitQueue::unindex(const Entry& entry) {
  ranks_.erase({entry.priority, entry.ticket});
  by_worker_.erase({entry.awaited_slot, {entry.priority, entry.ticket}});
}

std::uint64_t WaitQueue::add(const Request& request, OnRouted on_routed, double priority, std::uint32_t awaited_slot,
                             Time now) {
  const std::uint64_t ticket = ++tickets_;
  index(entries_.emplace(ticket, Entry{ticket, &request, std::move(on_routed), now, priority, awaited_slot})
            .first->second);
  return ticket;
}

void WaitQueue::update(Entry& entry, double priority, std::uint32_t awaited_slot) {
  if (priority == entry.priority && awaited_slot == entry.awaited_slot) return;
  unindex(entry);
  entry.priority = priority;
  entry.awaited_slot = awaited_slot;
  index(entry);
}

OnRouted WaitQueue::remove(std::uint64_t ticket) {
  auto node = entries_.extract(ticket);
  if (node.empty()) return nullptr;
  unindex(node.mapped());
  return std::move(node.mapped().on_routed);
}

WaitQueue::Entry* WaitQueue::first_after(const Rank& rank) {
  const auto next = ranks_.upper_bound(rank);
  return next == ranks_.end() ? nullptr : &entries_.at(next->second);
}

WaitQueue::Entry* WaitQueue::first_waiting_for(std::uint32_t slot) {
  const auto next = by_worker_.lower_bound({slot, {-HUGE_VAL, 0}});
  return next == by_worker_.end() || next->first != slot ? nullptr : &entries_.at(next->second.second);
}

}  // namespace kvroute
