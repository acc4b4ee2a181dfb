#pragma once

#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "engine/routing/request.hpp"
#include "engine/routing/tenants.hpp"

namespace kvroute {

// Requests that wait: by rank, by age and by what each waits for.
class WaitQueue {
 public:
  // The client's priority, the strategy's, and the ticket.
  using Rank = std::tuple<std::int32_t, double, std::uint64_t>;
  static constexpr Rank kBeforeAll{INT32_MIN, -HUGE_VAL, 0};

  struct Entry {
    std::uint64_t ticket = 0;  // Rises with the time of arrival.
    const Request* request = nullptr;
    OnRouted on_routed;
    Time since;
    Tenants::Permit permit;
    double priority = 0;
    std::uint64_t awaited = 0;     // A worker's slot, or a tenant's number.
    std::uint64_t offered_in = 0;  // The last round in which it was offered.

    Rank rank() const { return {request->priority, priority, ticket}; }
  };

  bool empty() const { return entries_.empty(); }
  std::size_t size() const { return entries_.size(); }

  void add(Entry entry);
  void update(Entry& entry, double priority, std::uint64_t awaited);
  // Nothing if the ticket is not here.
  std::optional<Entry> take(std::uint64_t ticket);

  // Each is null if there is none.
  Entry* oldest() { return empty() ? nullptr : &entries_.begin()->second; }
  Entry* first_after(const Rank& rank);
  Entry* first_waiting_for(std::uint64_t awaited);

  // Of the reminders for one worker, the earliest counts.
  void remind(std::uint32_t slot, Time when);
  Time next_reminder() const { return reminders_.empty() ? kNever : reminders_.begin()->first; }
  std::uint32_t take_reminder();
  void clear_reminders() {
    while (!reminders_.empty()) take_reminder();
  }

 private:
  void index(Entry& entry);
  void unindex(const Entry& entry);

  std::map<std::uint64_t, Entry> entries_;
  std::map<Rank, Entry*> by_rank_;
  std::map<std::pair<std::uint64_t, Rank>, Entry*> by_awaited_;
  std::set<std::pair<Time, std::uint32_t>> reminders_;
  std::vector<Time> reminded_at_;  // By slot.
};

}  // namespace kvroute
