#pragma once

#include "engine/admission/queue.hpp"
#include "engine/plugin_host/catalog.hpp"
#include "registry/nodes/node_update.hpp"

namespace kvroute {

// The routing core, as one object. Once made, it does no I/O, reads no clock and takes no lock, so the server, the
// tests and the simulator all drive the same code.
class Router {
 public:
  // Throws InputError if a strategy cannot be loaded.
  Router(const Catalog& catalog, const RouterSettings& settings);
  Router(RouterSettings settings, std::vector<PoolChange> pools);

  // The index, the bookings and the queue carry over. A request in flight reports to the instance that placed it.
  void set_pools(std::vector<PoolChange> changes);
  void swap_strategy(Pool& pool, std::shared_ptr<Strategy> strategy);
  // Takes the gate, queue, shedding, shortlist, health and tenant settings, and the slow decision, from `settings`.
  void set_policies(const RouterSettings& settings);

  // Adds a node, or gives the one with this id its new spec. In the server, only Membership calls these four.
  const Worker& put(WorkerSpec spec);
  const Kdn& put(KdnSpec spec);
  // Requests in flight on a removed worker end as usual.
  void remove(WorkerHandle handle, Time now);
  void remove(KdnHandle handle, Time now);
  // Both do nothing if the node has left. The first returns whether what the update is about has flipped.
  bool update(WorkerHandle handle, WorkerUpdate&& change, Time now);
  void update(KdnHandle handle, KdnUpdate&& change, Time now);

  void restore(const Worker& worker, const Learned& learned) {
    state_.registry.restore(*state_.registry.workers().find(worker.handle), learned);
  }

  // A request can be Held only if `on_routed` is given. It must then stay as it is until that is called, or it is
  // withdrawn.
  Routed route(const Request& request, Time now, OnRouted on_routed = nullptr) {
    return queue_.route(request, now, std::move(on_routed));
  }
  // False if the request has been routed meanwhile.
  bool withdraw(Held held, Time now) { return queue_.withdraw(held, now); }
  // For a router that is stopping. What still waits a second later is refused, so that it tries another.
  void stop_queue(Time now) { queue_.stop(now); }
  // Refuses to wait for any models that were chosen before now, so that they are chosen again.
  void end_model_waits(Time now) { queue_.end_model_waits(now); }
  void first_token(BookingId id, Time now) { placements_.first_token(id, now); }
  void finish(BookingId id, Outcome outcome, Time now, Usage usage = {}, Blame blame = Blame::nobody) {
    queue_.finish(id, placements_.finish(id, outcome, now, usage, blame), now);
  }
  // For a leg that gets KV from another worker: the router has moved that itself in this time; it has not come, through
  // nobody's fault; or it has failed, and the pair is left alone for a while.
  void transfer_took(BookingId id, Duration took, Time now) { placements_.transfer_took(id, took, now); }
  void transfer_missed(BookingId id) { placements_.transfer_missed(id); }
  void transfer_failed(BookingId id, Time now) { placements_.transfer_failed(id, now); }
  // The worker got another prompt than was booked, so nothing is learned from its reply.
  void prompt_changed(BookingId id) { state_.ledger.prompt_changed(id); }
  // The leg's worker has the response with this hash of its id.
  void note_stored_response(std::uint64_t response, const Leg& leg, Time now);
  void note_stored_object(std::uint64_t object, const std::string& worker, Time now);
  // The time that one of the worker's streams has lately waited for each token.
  void note_pace(WorkerHandle handle, Duration per_token, Time now);
  // For an answer that has since turned out to be the worker's fault.
  void blame(WorkerHandle handle, Time now);

  // Evaluates held requests again, if anything has changed. Call it after the calls above, and at next_wake().
  void process_queue(Time now) { queue_.process(now); }
  Time next_wake() const { return queue_.next_wake(); }

  // Books nothing.
  std::variant<Explanation, Refusal> explain(const Request& request, Time now);
  // The workers that could take the request, as far as its model and the filters go.
  std::vector<Worker*> allowed_workers(const Request& request, Time now);
  // The labels that plugins have lately asked for, and no worker has.
  std::vector<std::string> missing_labels() const;
  // This router's own.
  std::size_t bookings() const { return state_.ledger.size() - state_.peers.size(); }
  std::size_t held() const { return queue_.waiters().size(); }
  const Queue& queue() const { return queue_; }
  // Whether a balancer should send requests here. While the router is closed it should not, though they are routed.
  bool ready(Time now) const { return !is_closed_ && state_.registry.ready(now); }
  void set_closed(bool is_closed) { is_closed_ = is_closed; }

  const RouterSettings& settings() const { return state_.settings; }
  const Registry& registry() const { return state_.registry; }
  PeerBookings& peers() { return state_.peers; }
  Gate& gate() { return state_.gate; }
  const Gate& gate() const { return state_.gate; }
  const GateCounts& gate_counts() const { return state_.gate.counts(); }
  Pools& pools() { return state_.pools; }
  const Pools& pools() const { return state_.pools; }
  Pool& first_pool() const { return *state_.pools.all().front(); }

 private:
  template <class Node>
  Node& put_node(const NodeTable<Node>& table, std::uint32_t kind, typename Node::Spec spec);
  template <class Node>
  void remove_node(const NodeTable<Node>& table, std::uint32_t kind, Handle<Node> handle, Time now);

  RouterState state_;
  Selector selector_{state_};
  Placements placements_{state_, selector_};
  Queue queue_{state_, selector_, placements_};
  bool is_closed_ = false;
};

}  // namespace kvroute
