#pragma once

#include "engine/plugin_host/catalog.hpp"
#include "engine/routing/explain.hpp"
#include "engine/routing/ledger.hpp"
#include "engine/routing/wait_queue.hpp"

namespace kvroute {

struct QueueSettings {
  Duration max_wait = std::chrono::seconds(10);
  std::size_t max_length = 4096;
};

struct RouterSettings {
  StrategyChoice strategy;
  std::uint64_t seed = 1;
  LogSink log;  // Empty to drop the lines.
  GatePolicy gate;
  QueueSettings queue;
  std::optional<double> bytes_per_token;  // Learned, unless given.
};

// Requests whose client wanted stored KV that the chosen KDN had, by what the gate said.
struct GateCounts {
  std::uint64_t compatible = 0;
  std::uint64_t allowed_unknown = 0;
  std::uint64_t denied = 0;
};

// The routing core: filters, asks the strategy, checks its answer and books the request. Once made, it does no I/O,
// reads no clock and takes no lock, so the server, the tests and the simulator all drive the same code.
class Router {
 public:
  // Throws InputError if the strategy cannot be loaded.
  Router(const Catalog& catalog, RouterSettings settings);

  // Adds a node, or gives the one with this id its new spec.
  Worker& put(WorkerSpec spec);
  Kdn& put(KdnSpec spec);
  // Requests in flight on a removed worker end as usual.
  void remove(WorkerHandle handle);
  void remove(KdnHandle handle);
  const Registry& registry() const { return registry_; }
  // For changing a node's load, health, lease or index.
  Worker* find(WorkerHandle handle);
  Kdn* find(KdnHandle handle) { return registry_.kdns().find(handle); }
  // The worker has restarted, or may have, so nothing counts as cached there.
  void forget_prefixes(const Worker& worker) { registry_.prefixes().reset(worker); }

  // A Placement holds a booking, which must be finished. A request can be Held only if `on_routed` is given; it must
  // then stay as it is until that is called, or it is withdrawn.
  Routed route(const Request& request, Time now, OnRouted on_routed = nullptr);
  // False if it has been routed meanwhile.
  bool withdraw(Held held) { return static_cast<bool>(queue_.remove(held.ticket)); }
  void first_token(BookingId id, Time now);
  void finish(BookingId id, Outcome outcome, Time now, const Usage& usage = {});

  // Offers the held requests again, if anything has changed. Call it after the calls above, and at next_wake().
  void settle(Time now);
  Time next_wake() const { return next_wake_; }

  std::size_t bookings() const { return ledger_.size(); }
  std::size_t held() const { return queue_.size(); }
  // Whether a balancer should send requests here. After drain() it should not, though they are still routed.
  bool ready(Time now) const { return !draining_ && registry_.ready(now); }
  void drain() { draining_ = true; }

  // Changes nothing.
  std::variant<Explanation, Refusal> explain(const Request& request, Time now);
  // Whether both nodes of a placement are still what the gate took them for.
  bool gate_holds(const Placement& placement) const;
  const GateCounts& gate_counts() const { return gate_counts_; }
  Gate& gate() { return gate_; }
  // Where else to get a request's knowledge, once `failed` has let it down.
  KnowledgePlan other_kdn(const Request& request, KdnHandle failed, Time now);

  const RouterSettings& settings() const { return settings_; }
  Strategy& strategy() { return *strategy_; }
  std::uint64_t strategy_faults() const { return faults_; }
  bool quarantined(Time now) const { return now < quarantined_until_; }

 private:
  // A request that the strategy wants to wait. The context is still that request's.
  struct Deferred {
    kvr_decision decision;
  };

  template <class Node>
  Node& put_node(const NodeTable<Node>& table, std::uint32_t kind, typename Node::Spec spec);
  template <class Node>
  void remove_node(const NodeTable<Node>& table, std::uint32_t kind, Handle<Node> handle);

  std::variant<Routed, Deferred> offer(const Request& request, Duration waited, bool may_wait, Time now);
  Refusal refusal(ModelMatch match, Time now) const;
  kvr_decision decide(Time now);
  kvr_decision fallback() const { return {.action = KVR_PLACE, .worker = context_.least_inflight(), .kdn = KVR_NONE}; }
  // Fills in what the strategy left to the host, and applies the gate.
  Placement complete(const Request& request, kvr_decision& decision, Time now);
  Placement book(const Request& request, kvr_decision decision, Time now);

  // In router_queue.cpp.
  Held hold(const Request& request, OnRouted on_routed, const kvr_decision& decision, Time now);
  bool offer_again(WaitQueue::Entry& entry, bool may_wait, Time now);
  void wake_by(Time when) { next_wake_ = std::min(next_wake_, when); }

  RouterSettings settings_;
  Registry registry_;
  std::unique_ptr<Strategy> strategy_;
  Gate gate_{settings_.gate, settings_.log};
  GateCounts gate_counts_;
  Context context_{gate_, settings_.bytes_per_token};
  Ledger ledger_{registry_};
  std::uint64_t placements_ = 0;

  WaitQueue queue_;
  bool changed_ = false;  // Since the held requests were last offered.
  std::uint64_t rounds_ = 0;
  Time next_wake_ = kNever;

  std::uint64_t faults_ = 0;
  std::uint32_t faults_in_a_row_ = 0;
  Time quarantined_until_;
  bool draining_ = false;
};

}  // namespace kvroute
