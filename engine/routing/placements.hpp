#pragma once

#include "engine/routing/selector.hpp"

namespace kvroute {

// Books this router's own plans in the ledger, and reports each step of a leg to all that follow it: the strategy, the
// pool's stats, the worker's health and the other routers.
class Placements {
 public:
  Placements(RouterState& state, Selector& selector) : state_(state), selector_(selector) {}

  // For the request that the selector has loaded. It takes the entry's permit.
  Plan book(const WaitQueue::Entry& entry, Pool& pool, kvr_decision decision, Time now);
  void first_token(BookingId id, Time now);
  void transfer_took(BookingId id, Duration took, Time now);
  void transfer_missed(BookingId id);
  void transfer_failed(BookingId id, Time now);
  void finish(BookingId id, Outcome outcome, Time now, Usage usage, Blame blame);

 private:
  Ledger::Booking& book_leg(const WaitQueue::Entry& entry, Leg& leg, Pool& pool, Time now);
  // `booking` is that of the leg which computes the prompt.
  void count(const WaitQueue::Entry& entry, Leg& leg, const Ledger::Booking& booking, Time now);

  RouterState& state_;
  Selector& selector_;
};

}  // namespace kvroute
