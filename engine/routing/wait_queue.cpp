#include "engine/routing/wait_queue.hpp"

#include <boost/multi_index/composite_key.hpp>
#include <boost/multi_index/key.hpp>
#include <boost/multi_index/ordered_index.hpp>
#include <boost/multi_index_container.hpp>
#include <cassert>

namespace kvroute {

namespace multi = boost::multi_index;

struct WaitQueue::Entries {
  template <auto... Keys>
  using By = multi::ordered_unique<multi::key<Keys...>>;
  multi::multi_index_container<Entry,
                               multi::indexed_by<By<&Entry::ticket>, By<&Entry::rank>,
                                                 By<&Entry::awaited, &Entry::rank>, By<&Entry::since, &Entry::ticket>>>
      by_ticket;
};

WaitQueue::WaitQueue() : entries_(std::make_unique<Entries>()) {}
WaitQueue::~WaitQueue() = default;
std::size_t WaitQueue::size() const { return entries_->by_ticket.size(); }

void WaitQueue::add(Entry entry) {
  assert(entry.on_routed && !std::isnan(entry.priority));
  const bool is_new = entries_->by_ticket.insert(std::move(entry)).second;
  assert(is_new);
}

void WaitQueue::update(const Entry& entry, double priority, std::uint64_t awaited) {
  assert(!std::isnan(priority));
  entries_->by_ticket.modify(entries_->by_ticket.iterator_to(entry), [&](Entry& changed) {
    changed.priority = priority;
    changed.awaited = awaited;
  });
}

std::optional<WaitQueue::Entry> WaitQueue::take(std::uint64_t ticket) {
  auto node = entries_->by_ticket.extract(ticket);
  if (node.empty()) return std::nullopt;
  return std::move(node.value());
}

const WaitQueue::Entry* WaitQueue::oldest() const { return empty() ? nullptr : &*entries_->by_ticket.get<3>().begin(); }

const WaitQueue::Entry* WaitQueue::first_after(const Rank& rank) const {
  const auto& by_rank = entries_->by_ticket.get<1>();
  const auto next = by_rank.upper_bound(rank);
  return next == by_rank.end() ? nullptr : &*next;
}

const WaitQueue::Entry* WaitQueue::last_before(const Rank& rank) const {
  const auto& by_rank = entries_->by_ticket.get<1>();
  const auto next = by_rank.lower_bound(rank);
  return next == by_rank.begin() ? nullptr : &*std::prev(next);
}

const WaitQueue::Entry* WaitQueue::first_waiting_for(std::uint64_t awaited) const {
  const auto& by_awaited = entries_->by_ticket.get<2>();
  const auto next = by_awaited.lower_bound(awaited);
  return next == by_awaited.end() || next->awaited != awaited ? nullptr : &*next;
}

const WaitQueue::Entry* WaitQueue::last_waiting_for(std::uint64_t awaited) const {
  const auto [first, end] = entries_->by_ticket.get<2>().equal_range(awaited);
  return first == end ? nullptr : &*std::prev(end);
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

}  // namespace kvroute
