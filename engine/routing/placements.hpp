#pragma once

#include "engine/routing/shadows.hpp"

namespace kvroute {

// Books this router's own plans in the ledger, and reports each step of a leg to all that follow it: the strategy, the
// pool's stats, the worker's health and the other routers.
class Placements {
 public:
  Placements(RouterState& state, Selector& selector) : state_(state), selector_(selector) {}

  struct Arrival {
    Time at;         // At the routing core.
    Time first_try;  // Earlier, if it has waited for room before.
  };
  // What its end tells the queue.
  struct Ended {
    bool was_answered = false;
    double decode_s = 0;  // Its part of the steps that have written its reply.
  };

  // For the request that the selector has loaded.
  Plan book(Arrival arrival, Pool& pool, kvr_decision decision, Time now);
  Shadows& shadows() { return shadows_; }
  void first_token(BookingId id, Time now);
  void transfer_took(BookingId id, Duration took, Time now);
  void transfer_missed(BookingId id);
  void transfer_failed(BookingId id, Time now);
  Ended finish(BookingId id, Outcome outcome, Time now, Usage usage, Blame blame);

 private:
  Ledger::Booking& book_leg(Arrival arrival, Leg& leg, Pool& pool, Time now);
  // `booking` is that of the leg which computes the prompt.
  void count(Arrival arrival, Leg& leg, const Ledger::Booking& booking, Time now);

  RouterState& state_;
  Selector& selector_;
  Shadows shadows_{state_};
};

}  // namespace kvroute
