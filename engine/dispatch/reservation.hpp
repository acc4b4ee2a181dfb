#pragma once

#include <list>

#include "engine/io/cancel.hpp"
#include "engine/routing/plan.hpp"

namespace kvroute {

class Dispatcher;

// How a leg has ended.
struct LegResult {
  Outcome outcome = Outcome::cancelled;
  Blame blame = Blame::nobody;
  Usage usage;
};

// A leg with its booking. The destructor is the one place that gives the booking back, however the leg ends.
class Reservation {
 public:
  Reservation(Dispatcher& dispatcher, Leg booked, io::Cancel& request)
      : leg(std::move(booked)), cancel(&request), dispatcher_(dispatcher) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  // See the Router's functions of these names.
  void prompt_changed();
  void first_token();
  void note_pace(Duration per_token);
  void transfer_took(Duration took);
  void transfer_missed();
  void transfer_failed();
  // Whether the grant for its incoming KV still holds.
  bool may_take_kv() const;

  const Leg leg;
  io::Cancel cancel;              // A child of the request's, so that one leg can be called off alone.
  bool is_worker_frozen = false;  // That is why it was cancelled.
  LegResult result;

 private:
  Dispatcher& dispatcher_;
};

// In the plan's order. Erase a leg to give its booking back ahead of the others.
using ReservedPlan = std::list<Reservation>;

}  // namespace kvroute
