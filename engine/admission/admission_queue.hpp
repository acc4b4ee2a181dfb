#pragma once

#include "engine/admission/filtered_line.hpp"
#include "engine/admission/tenant_lines.hpp"
#include "engine/routing/placements.hpp"

namespace kvroute {

// Asks the strategy about each request, and holds those that must wait: for their tenant's limit or turn, for a
// worker that the filters allow, because the strategy has deferred them, or for room in a cache. docs/queue.md
// describes when a held request is evaluated again.
class AdmissionQueue {
 public:
  AdmissionQueue(RouterState& state, Selector& selector, Placements& placements)
      : state_(state), selector_(selector), placements_(placements) {}

  // Router describes these.
  Routed route(const Request& request, Time now, OnRouted on_routed);
  bool withdraw(Held held, Time now);
  bool waits_for_room(Held held) const;
  void close_room();
  void process(Time now);
  Time next_wake() const { return next_wake_; }
  std::size_t size() const;

 private:
  using Entry = WaitQueue::Entry;
  // The request is to wait. The selector's context is still that request's.
  struct Deferred {
    Pool* pool;
    kvr_decision decision;
    std::uint32_t awaited;     // The slot of the worker that would compute its prompt.
    bool is_for_turn = false;  // It waits in its tenant's line, and the strategy has not been asked.
  };
  enum class Wait {
    allowed,
    over,  // It has been deferred for as long as it may be, and can still wait for room.
    impossible,
  };
  class Round;

  std::variant<Routed, Deferred> evaluate(const Entry& entry, Wait wait, std::optional<std::uint32_t> awaited,
                                          Time now);
  // For a new request that the selector has loaded. Returns what keeps it from the strategy, if anything does.
  std::optional<std::variant<Routed, Deferred>> screen(const Entry& entry, Pool& pool, Wait wait, Time now);
  FleetLoad load_for(const Entry& entry, const Pool& pool, Time now) const;
  void note_return(const Entry& entry, const Pool& pool);
  // Tells the loaded context where its request stands. Returns whether that is in the waiting room.
  bool show_standing(const Entry& entry, const Pool& pool, Time now);
  // For the request that the selector has loaded, when the strategy is first asked about it.
  std::optional<Refusal> shed_or_count(const Entry& entry, Pool& pool, Time now);
  Shedder& shedder_of(Pool& pool) {
    return pool.shedders.of(selector_.context().model().canonical, state_.settings.shedding);
  }
  Refusal shed(Pool& pool, Shedder& shedder, const FleetLoad& load, Time now);
  void begin_shedding(const Entry& newest, Pool& pool, Shedder& shedder, Time now);
  // Both return nothing if the entry has gone into a queue.
  std::optional<Routed> admit(Entry& entry, Time now);
  std::optional<Routed> hold(Entry& entry, WaitQueue& queue);
  void remind(const Deferred& deferred, Time now);
  // Returns nothing if `routed` is a filter's refusal, and the entry has gone to wait for it to change.
  std::optional<Routed> unless_filtered(Entry& entry, Routed routed, Time now);
  // For an entry that has been taken out of a queue.
  void deliver(Entry entry, Routed routed, Time now);
  // Returns whether the entry has left this pool's queue.
  bool evaluate_again(Pool& pool, const Entry& entry, Wait wait, Time now);
  // For the request that the selector has loaded. Returns nothing if the entry has gone into the waiting room.
  std::optional<Routed> wait_for_room(Entry& entry, const Deferred& deferred, Time now);
  void process_room(Pool& pool, WaitQueue& line, Time now);
  void process_tenants(Time now);
  void process_lines(Time now);
  void admit_held(Entry& entry, Time now);
  void process_pool(Pool& pool, bool has_fleet_changed, Time now);
  void wake_by(Time when) { next_wake_ = std::min(next_wake_, when); }

  RouterState& state_;
  Selector& selector_;
  Placements& placements_;
  WaitQueue over_limit_;  // Requests whose tenant is at its max_inflight.
  TenantLines lines_{selector_};
  FilteredLine filtered_{selector_};
  std::uint64_t tickets_ = 0;
  std::uint64_t rounds_ = 0;
  Time paid_until_ = Time::min();  // See kPricePerDeferral.
  Time next_wake_ = kNever;
  bool is_room_closed_ = false;
};

}  // namespace kvroute
