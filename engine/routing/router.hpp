#pragma once

#include <set>
#include <unordered_map>

#include "engine/plugin_host/catalog.hpp"
#include "engine/routing/explain.hpp"

namespace kvroute {

struct RouterSettings {
  StrategyChoice strategy;
  std::uint64_t seed = 1;
  LogSink log;  // Empty to drop the lines.
  GatePolicy gate;
};

// Requests whose client wanted stored KV that the chosen KDN had, by what the gate said.
struct GateCounts {
  std::uint64_t compatible = 0;
  std::uint64_t allowed_unknown = 0;
  std::uint64_t denied = 0;
};

// The routing core: filters, asks the strategy, checks its answer and books the request. Once made, it does no I/O,
// reads no clock and takes no lock, so the server, the tests and a simulator all drive the same code.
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
  // For reading, and for a node's load, health, lease and index. Nodes come and go through the calls above.
  const Registry& registry() const { return registry_; }
  Worker* find(WorkerHandle handle) { return registry_.workers().find(handle); }
  Kdn* find(KdnHandle handle) { return registry_.kdns().find(handle); }

  // The worker has restarted, or may have, so nothing counts as cached there.
  void forget_prefixes(const Worker& worker) { registry_.prefixes().reset(worker); }

  // A Placement holds a booking, which must be finished.
  Routed route(const Request& request, Time now);
  void first_token(BookingId id, Time now);
  void finish(BookingId id, Outcome outcome, Time now);
  std::size_t bookings() const { return bookings_.size(); }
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

  Strategy& strategy() { return *strategy_; }
  std::uint64_t strategy_faults() const { return faults_; }
  bool quarantined(Time now) const { return now < quarantined_until_; }

 private:
  struct Booking {
    WorkerHandle worker;
    std::shared_ptr<const WorkerSpec> spec;
    std::uint64_t word = 0;
    Time placed_at;
    bool started = false;
    PrefixIndex::Claim claim;
    Time guessed_start = kNever;  // When its prefill should be over, if it is not streamed.
  };

  template <class Node>
  Node& put_node(const NodeTable<Node>& table, std::uint32_t kind, typename Node::Spec spec);
  template <class Node>
  void remove_node(const NodeTable<Node>& table, std::uint32_t kind, Handle<Node> handle);

  Refusal refusal(ModelMatch match, Time now) const;
  kvr_decision decide(Time now);
  kvr_decision fallback() const { return {.action = KVR_PLACE, .worker = context_.least_inflight(), .kdn = KVR_NONE}; }
  // Fills in what the strategy left to the host, and applies the gate.
  Placement settle(const Request& request, kvr_decision& decision, Time now);
  Placement book(const Request& request, kvr_decision decision, Time now);
  void book_prefill(const Request& request, const Placement& placement, Worker& worker, Booking& booking, Time now);
  void end_prefill(BookingId id, Booking& booking, Time now);
  void release_guessed_prefills(Time now);
  static kvr_progress progress(BookingId id, const Booking& booking, std::uint32_t outcome, Time now);

  RouterSettings settings_;
  Registry registry_;
  std::unique_ptr<Strategy> strategy_;
  Gate gate_{settings_.gate, settings_.log};
  GateCounts gate_counts_;
  Context context_{gate_};
  std::unordered_map<BookingId, Booking> bookings_;
  std::set<std::pair<Time, BookingId>> guessed_starts_;
  PromptView booked_prompt_;  // Scratch.
  std::uint64_t placements_ = 0;
  std::uint64_t faults_ = 0;
  std::uint32_t faults_in_a_row_ = 0;
  Time quarantined_until_;
  bool draining_ = false;
};

}  // namespace kvroute
