#pragma once

#include "engine/plugin_host/catalog.hpp"
#include "engine/routing/explain.hpp"
#include "engine/routing/ledger.hpp"
#include "engine/routing/outliers.hpp"
#include "engine/routing/shortlist.hpp"

namespace kvroute {

struct QueueSettings {
  Duration max_wait = std::chrono::seconds(10);
  std::size_t max_length = 4096;
};

struct RouterSettings {
  StrategyChoice strategy;      // Of the one pool that there is if `pools` is empty.
  std::vector<PoolSpec> pools;  // At least one has workers of its own.
  std::uint64_t seed = 1;
  LogSink log;  // Empty to drop the lines.
  GatePolicy gate;
  QueueSettings queue;
  std::optional<double> bytes_per_token;  // Learned, unless given.
  std::size_t shortlist_above = 128;      // Workers in a pool, for strategies that take a shortlist.
  HealthPolicy health;
  TenantSettings tenants;
  // Times decisions, for the stats and to catch a slow plugin. Without it, a run can be repeated exactly.
  Time (*stopwatch)() = nullptr;
  Duration slow_decision = std::chrono::milliseconds(25);
  CallMonitor* monitor = nullptr;
};

// What a strategy instance for a router with these settings is made with.
inline HostServices host_services(const RouterSettings& settings) {
  return {Context::queries(), settings.seed, settings.log, settings.monitor};
}

// The routing core: filters, asks the strategy, checks its answer and books the request. Once made, it does no I/O,
// reads no clock and takes no lock, so the server, the tests and the simulator all drive the same code.
class Router {
 public:
  static constexpr std::size_t kRecentDecisions = 32;

  // Throws InputError if a strategy cannot be loaded.
  Router(const Catalog& catalog, const RouterSettings& settings);

  Router(RouterSettings settings, std::vector<PoolChange> pools);
  // The index, the bookings and the queues carry over. A request in flight reports to the instance that placed it.
  void set_pools(std::vector<PoolChange> changes);
  void swap_strategy(Pool& pool, std::shared_ptr<Strategy> strategy);
  // Takes the gate, queue, shortlist, health and tenant settings, and the slow decision, from `settings`.
  void set_policies(const RouterSettings& settings);

  // Adds a node, or gives the one with this id its new spec.
  Worker& put(WorkerSpec spec);
  Kdn& put(KdnSpec spec);
  // Requests in flight on a removed worker end as usual.
  void remove(WorkerHandle handle, Time now);
  void remove(KdnHandle handle, Time now);
  const Registry& registry() const { return registry_; }
  // For changing a node's load, health, lease or index.
  Worker* find(WorkerHandle handle);
  Kdn* find(KdnHandle handle) { return registry_.kdns().find(handle); }
  // The worker has restarted, or may have, so nothing counts as cached there.
  void forget_prefixes(const Worker& worker) { registry_.prefixes().reset(worker); }

  // It is new to a running fleet, or back in it: it starts empty, with a clean record, and slowly.
  void welcome(Worker& worker, Time now);

  // A Placement holds a booking, which must be finished. A request can be Held only if `on_routed` is given; it must
  // then stay as it is until that is called, or it is withdrawn.
  Routed route(const Request& request, Time now, OnRouted on_routed = nullptr);
  // False if it has been routed meanwhile.
  bool withdraw(Held held);
  void first_token(BookingId id, Time now);
  // Only a failure that is `blamed` on the worker counts towards its ejection.
  void finish(BookingId id, Outcome outcome, Time now, Usage usage = {}, bool blamed = false);
  // The worker got another prompt than was booked, so nothing is learned from its reply.
  void prompt_changed(BookingId id) { ledger_.prompt_changed(id); }
  // The worker of `placement` has the response with this hash of its id. Other routers apply of that too.
  void note_stored_response(std::uint64_t response, const Placement& placement, Time now);
  // For an answer that has since turned out to be the worker's fault.
  void blame(WorkerHandle handle, Time now);

  // Offers the held requests again, if anything has changed. Call it after the calls above, and at next_wake().
  void process_queue(Time now);
  Time next_wake() const { return next_wake_; }

  // Between routers over one fleet; in router_peers.cpp. While it shares, it keeps its news until they are taken.
  void share(bool sharing);
  bool has_events() const { return !events_.empty(); }
  std::vector<PeerEvent> take_events() { return std::exchange(events_, {}); }
  // What a peer that has heard nothing yet must know ahead of the next news.
  std::vector<PeerEvent> own_bookings() const { return ledger_.own_bookings(); }
  void apply(PeerId peer, const PeerEvent& event, Time now);
  // Gives back its bookings. Its prefixes stay.
  void forget_peer(PeerId peer, Time now);
  void add_prefixes(std::string_view worker, std::span<const Stretch> newest_first);

  // This router's own.
  std::size_t bookings() const { return ledger_.size() - peer_bookings_.size(); }
  std::size_t held() const;
  // Whether a balancer should send requests here. While it is closed it should not, though they are still routed.
  bool ready(Time now) const { return !closed_ && registry_.ready(now); }
  void set_closed(bool closed) { closed_ = closed; }

  // Changes nothing.
  std::variant<Explanation, Refusal> explain(const Request& request, Time now);
  // Whether both nodes of a placement are still what the gate took them for.
  bool gate_holds(const Placement& placement) const;
  const GateCounts& gate_counts() const { return gate_counts_; }
  Gate& gate() { return gate_; }
  // Where else to get a request's knowledge, once `failed` has let it down.
  KnowledgePlan other_kdn(const Request& request, KdnHandle failed, Time now);

  const RouterSettings& settings() const { return settings_; }
  Pools& pools() { return pools_; }
  const Pools& pools() const { return pools_; }
  Pool& first_pool() const { return *pools_.all().front(); }
  // The latest placements, newest first.
  std::vector<Decided> recent_decisions() const;

 private:
  using Entry = WaitQueue::Entry;
  // A request that the strategy wants to wait. The context is still that request's.
  struct Deferred {
    Pool* pool;
    kvr_decision decision;
  };

  template <class Node>
  Node& put_node(const NodeTable<Node>& table, std::uint32_t kind, typename Node::Spec spec);
  template <class Node>
  void remove_node(const NodeTable<Node>& table, std::uint32_t kind, Handle<Node> handle, Time now);

  // Finds the request's pool and loads the context with its candidates.
  std::variant<Pool*, Refusal> load(const Request& request, Duration waited, std::optional<std::uint32_t> awaited,
                                    Time now);
  // The same with a shortlist. Null if there is none.
  Pool* load_shortlist(const Request& request, Duration waited, std::optional<std::uint32_t> awaited, Time now);
  // `awaited` is the slot of the worker that it has been waiting for.
  std::variant<Routed, Deferred> offer(Entry& entry, bool may_wait, Time now,
                                       std::optional<std::uint32_t> awaited = {});
  bool is_large() const { return registry_.workers().all().size() > settings_.shortlist_above; }
  Refusal refusal(const Request& request, Lookup::Result result, Time now) const;
  // The max_model_len that a request needs, with a margin for the error of our count.
  double length_needed(const Request& request, const Worker& worker) const;
  void keep_those_that_fit(const Request& request);
  // Fills in what the strategy left to the host, and applies the gate.
  Placement complete(const Request& request, const Pool& pool, kvr_decision& decision, Time now);
  Placement book(Entry& entry, Pool& pool, kvr_decision decision, Time now);
  void count_verdict(const KnowledgePlan& plan, const kvr_decision& decision);

  // In router_queue.cpp.
  std::optional<Routed> admit(Entry& entry, Time now);
  std::optional<Routed> hold(Entry& entry, WaitQueue& queue);
  void remind(Pool& pool, const kvr_decision& deferral, Time now);
  bool offer_again(Pool& pool, Entry& entry, bool may_wait, Time now);
  // Something has changed on one worker.
  void mark_dirty(std::uint32_t slot);
  void got_room(std::uint32_t slot) {
    mark_dirty(slot);
    shortlist_.got_room(slot);
  }
  void settle_tenants(Time now);
  void process_queue(Pool& pool, bool fleet_changed, Time now);
  class Round;
  void wake_by(Time when) { next_wake_ = std::min(next_wake_, when); }

  RouterSettings settings_;
  Registry registry_;
  Tenants tenants_;
  Pools pools_{settings_.log};
  Outliers outliers_{registry_, settings_.health, settings_.log};
  Gate gate_{settings_.gate, settings_.log};
  GateCounts gate_counts_;
  Shortlist shortlist_{registry_};
  std::vector<Worker*> candidates_;
  ModelFit candidates_fit_ = ModelFit::none;
  Context context_{gate_, settings_.bytes_per_token};
  Ledger ledger_{registry_};
  std::uint64_t placements_ = 0;
  BookingId last_booking_ = 0;
  std::map<std::pair<PeerId, BookingId>, BookingId> peer_bookings_;  // Their ids, to ours.
  bool sharing_ = false;
  std::vector<PeerEvent> events_;
  std::array<Decided, kRecentDecisions> recent_;  // In a ring.

  WaitQueue over_limit_;  // Requests that wait for their tenant's turn.
  std::uint64_t tickets_ = 0;
  bool changed_ = false;              // The fleet or a policy has, since the held requests were last offered.
  std::vector<std::uint32_t> dirty_;  // Since then too.
  Time offers_paid_until_ = Time::min();
  std::uint64_t rounds_ = 0;
  Time next_wake_ = kNever;
  bool closed_ = false;
};

}  // namespace kvroute
