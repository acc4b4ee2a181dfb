#pragma once

#include "engine/admission/waiters.hpp"

namespace kvroute {

struct Wait {
  WaitReason reason;
  WakeKey waits_for;
  Duration longest;  // For this reason, in all.
  Refusal refusal;   // What it gets then.
  double priority = 0;
  double retry_s = 0;
  bool is_for_load = false;  // None of its candidates is idle, so it may be shed.
};

// Decides what becomes of one request now: it is admitted and booked, it is refused, or it waits. It asks about the
// model, the tenant's limit, the filters, the strategy and the fleet's load, in that order and from the start each
// time, so a waiter's reason can change.
class Evaluator {
 public:
  using Verdict = std::variant<Plan, Refusal, Wait>;

  Evaluator(RouterState& state, Selector& selector, Placements& placements, const Waiters& waiters)
      : state_(state), selector_(selector), placements_(placements), waiters_(waiters) {}

  // Unless it `may_wait`, a request that could go to a worker does so.
  Verdict evaluate(Waiter& waiter, bool may_wait, Time now);

 private:
  std::optional<Verdict> check_model(const Request& request, Time now) const;
  std::optional<Wait> check_tenant(const Waiter& waiter, Time now) const;
  // The rest are for the request that the selector has loaded.
  void join_demand(Waiter& waiter, Time now);
  // `first` is the first that waits for the same candidates, if any does.
  bool is_held_by_host(const Waiter& waiter, const Waiter* first) const;
  Wait wait_for_fleet(const Waiter& waiter, const Pool& pool, Time now);
  void show_standing(const Waiter& waiter, const Pool& pool, Time now);
  Verdict obey(const kvr_decision& decision, Waiter& waiter, Pool& pool, bool may_wait, bool is_held, Time now);
  const Waiter* first_in(WakeKey::Kind kind, const Pool& pool) const;

  RouterState& state_;
  Selector& selector_;
  Placements& placements_;
  const Waiters& waiters_;
  std::map<const ModelEstimates*, Demand> demands_;
};

}  // namespace kvroute
