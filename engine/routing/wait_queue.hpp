#pragma once

#include <cmath>
#include <set>
#include <tuple>

#include "engine/request/tenants.hpp"
#include "engine/routing/fair_shares.hpp"
#include "engine/routing/plan.hpp"
#include "engine/routing/shedder.hpp"

namespace kvroute {

// Requests that wait: by rank, by age and by what each waits for.
class WaitQueue {
 public:
  // The client's priority, its tenant's turn, the strategy's priority, and the ticket.
  using Rank = std::tuple<std::int32_t, double, double, std::uint64_t>;
  static constexpr Rank kBeforeAll{INT32_MIN, -HUGE_VAL, -HUGE_VAL, 0};
  static constexpr Rank kAfterAll{INT32_MAX, HUGE_VAL, HUGE_VAL, UINT64_MAX};

  // The mutable members are in no index.
  struct Entry {
    std::uint64_t ticket = 0;  // Rises with the time of arrival.
    const Request* request = nullptr;
    OnRouted on_routed;
    Time since;              // When it came, or left its tenant's line.
    mutable Time first_try;  // Earlier, if it has waited for room before.
    mutable Tenants::Permit permit;
    mutable Shedder::Place place;
    mutable FairShares::Stake stake;
    Duration in_line{};  // Before `since`.
    double turn = 0;
    double priority = 0;
    std::uint64_t awaited = 0;               // A worker's slot, or the number of a tenant or a line.
    mutable std::uint64_t evaluated_in = 0;  // The last round in which the strategy was asked about it.
    bool was_filtered_in_room = false;

    bool has_kept_place() const { return first_try < since - in_line; }
    Rank rank() const { return {request->priority, turn, priority, ticket}; }
  };

  WaitQueue();
  ~WaitQueue();

  bool empty() const { return size() == 0; }
  std::size_t size() const;
  void add(Entry entry);
  void update(const Entry& entry, double priority, std::uint64_t awaited);
  // Nothing if the ticket is not here.
  std::optional<Entry> take(std::uint64_t ticket);

  // Each is null if there is none.
  const Entry* oldest() const;
  const Entry* first_after(const Rank& rank) const;
  const Entry* last_before(const Rank& rank) const;
  const Entry* first_waiting_for(std::uint64_t awaited) const;
  const Entry* last_waiting_for(std::uint64_t awaited) const;

  // A reminder is a time at which a strategy wants a worker looked at again. Of one worker's, the earliest counts.
  void remind(std::uint32_t slot, Time when);
  Time next_reminder() const { return reminders_.empty() ? kNever : reminders_.begin()->first; }
  std::uint32_t take_reminder();
  void clear_reminders() {
    while (!reminders_.empty()) take_reminder();
  }

 private:
  struct Entries;
  std::unique_ptr<Entries> entries_;
  std::set<std::pair<Time, std::uint32_t>> reminders_;
  std::vector<Time> reminded_at_;  // By slot.
};

}  // namespace kvroute
