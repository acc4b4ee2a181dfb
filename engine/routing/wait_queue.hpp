#pragma once

#include <map>
#include <set>

#include "engine/routing/request.hpp"

namespace kvroute {

// The requests that a strategy has deferred, by priority, by age and by the worker that each waits for.
class WaitQueue {
 public:
  struct Entry {
    std::uint64_t ticket;
    const Request* request;
    OnRouted on_routed;
    Time since;
    double priority = 0;
    std::uint32_t awaited_slot = 0;
    std::uint64_t offered_in = 0;  // The last round in which it was offered.
  };
  using Rank = std::pair<double, std::uint64_t>;

  bool empty() const { return entries_.empty(); }
  std::size_t size() const { return entries_.size(); }

  std::uint64_t add(const Request& request, OnRouted on_routed, double priority, std::uint32_t awaited_slot, Time now);
  void update(Entry& entry, double priority, std::uint32_t awaited_slot);
  // Returns its callback, or an empty one if the ticket is not here.
  OnRouted remove(std::uint64_t ticket);

  // Each is null if there is none.
  Entry* oldest() { return empty() ? nullptr : &entries_.begin()->second; }
  Entry* first_after(const Rank& rank);
  Entry* first_waiting_for(std::uint32_t slot);

 private:
  void index(const Entry& entry);
  void unindex(const Entry& entry);

  std::map<std::uint64_t, Entry> entries_;
  std::set<Rank> ranks_;
  std::set<std::pair<std::uint32_t, Rank>> by_worker_;
  std::uint64_t tickets_ = 0;
};

}  // namespace kvroute
