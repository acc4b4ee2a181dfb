#pragma once

#include "engine/admission/evaluator.hpp"
#include "engine/admission/kept_places.hpp"
#include "engine/admission/wake_ups.hpp"

namespace kvroute {

// Holds each request until it is admitted to the fleet or refused, whatever it waits for. The limit, the deadlines,
// hang-ups, shedding and the router's stop are each handled here, once for all reasons. docs/queue.md has the rules.
class Queue {
 public:
  Queue(RouterState& state, Selector& selector, Placements& placements)
      : state_(state), selector_(selector), evaluator_(state, selector, placements, waiters_) {}
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  // Stakes end before the demands that they are in.
  ~Queue() { waiters_.all().clear(); }

  // Router describes these.
  Routed route(const Request& request, Time now, OnRouted on_routed);
  bool withdraw(Held held, Time now);
  void stop(Time now);
  void end_model_waits(Time now);
  void process(Time now);
  Time next_wake() const { return wake_ups_.next(); }
  void finish(BookingId id, Placements::Ended ended, Time now);

  const Waiters& waiters() const { return waiters_; }
  const TenantCounts& tenants() const { return tenants_; }
  // The requests that wait, are in flight or hold a permit, counted once for each.
  std::size_t counts() const { return waiters_.size() + admitted_.size() + tenants_.size(); }

 private:
  struct Admitted {
    Permit permit;
    std::unique_ptr<Stake> stake;
    Time arrived;
  };

  bool may_wait(const Waiter& waiter) const;
  // Both return why it cannot wait, if it cannot.
  std::optional<Refusal> hold(Waiter& waiter, Wait wait, Time now);
  std::optional<Refusal> find_place_for(const Waiter& waiter, Time now);
  void evaluate_again(Waiter& waiter, Time now);
  // For a request that is not, or no longer, among the waiters. It has no outcome if its client has left.
  void conclude(Waiter& waiter, const Routed* outcome, Time now);
  void answer(Waiter& waiter, Routed outcome, Time now);
  // Acts on what has become of an overload.
  void review(Demand& demand, Time now);

  RouterState& state_;
  Selector& selector_;
  TenantCounts tenants_;
  Waiters waiters_;
  Evaluator evaluator_;
  std::unordered_map<BookingId, Admitted> admitted_;  // By the last leg.
  WakeUps wake_ups_{waiters_, state_, tenants_};
  KeptPlaces kept_places_;
  std::uint64_t tickets_ = 0;
  Time stops_at_ = kNever, models_renamed_at_;
};

}  // namespace kvroute
