#include "engine/admission/router.hpp"

#include <utility>

namespace kvroute {
namespace {

std::vector<PoolChange> load_pools(const Catalog& catalog, const RouterSettings& settings) {
  std::vector<PoolChange> pools;
  for (const PoolSpec& spec :
       settings.pools.empty() ? std::vector<PoolSpec>{{.strategy = settings.strategy}} : settings.pools) {
    pools.push_back({spec, catalog.create(spec.strategy, host_services(settings))});
    if (spec.shadow) pools.back().shadow = catalog.create(spec.shadow->strategy, host_services(settings));
  }
  return pools;
}

}  // namespace

Router::Router(const Catalog& catalog, const RouterSettings& settings)
    : Router(settings, load_pools(catalog, settings)) {}

Router::Router(RouterSettings settings, std::vector<PoolChange> pools) : state_{std::move(settings)} {
  set_pools(std::move(pools));
}

void Router::set_pools(std::vector<PoolChange> changes) {
  state_.pools.set(std::move(changes), state_.registry);
  selector_.fleet_changed();
  state_.changes.is_fleet_dirty = true;
}

void Router::swap_strategy(Pool& pool, std::shared_ptr<Strategy> strategy) {
  state_.pools.swap_strategy(pool, std::move(strategy), state_.registry);
  state_.changes.is_fleet_dirty = true;
}

void Router::set_policies(const RouterSettings& settings) {
  state_.gate.set_policy(settings.gate);
  state_.settings.gate = settings.gate;
  state_.settings.queue = settings.queue;
  state_.settings.shedding = settings.shedding;
  state_.settings.shortlist_above = settings.shortlist_above;
  state_.settings.health = settings.health;
  state_.settings.tenants = settings.tenants;
  state_.settings.slow_decision = settings.slow_decision;
  state_.changes.is_fleet_dirty = true;
}

template <class Node>
Node& Router::put_node(const NodeTable<Node>& table, std::uint32_t kind, typename Node::Spec spec) {
  const bool is_new = table.find(spec.id) == nullptr;
  Node& node = state_.registry.put(std::move(spec));
  if (is_new) state_.pools.for_each_strategy([&](Strategy& each) { each.node_joined(kind, node_view(node)); });
  state_.changes.is_fleet_dirty = true;
  return node;
}

template <class Node>
void Router::remove_node(const NodeTable<Node>& table, std::uint32_t kind, Handle<Node> handle, Time now) {
  Node* node = table.find(handle);
  if (node == nullptr) return;
  state_.pools.for_each_strategy([&](Strategy& each) { each.node_left(kind, node_view(*node)); });
  state_.registry.remove(*node, now);
  selector_.fleet_changed();
  state_.changes.is_fleet_dirty = true;
}

const Worker& Router::put(WorkerSpec spec) {
  Worker& worker = put_node(state_.registry.workers(), KVR_NODE_WORKER, std::move(spec));
  worker.pool = state_.pools.number_for(*worker.spec);
  selector_.fleet_changed();
  return worker;
}
const Kdn& Router::put(KdnSpec spec) { return put_node(state_.registry.kdns(), KVR_NODE_KDN, std::move(spec)); }
void Router::remove(WorkerHandle handle, Time now) {
  remove_node(state_.registry.workers(), KVR_NODE_WORKER, handle, now);
}
void Router::remove(KdnHandle handle, Time now) { remove_node(state_.registry.kdns(), KVR_NODE_KDN, handle, now); }

bool Router::update(WorkerHandle handle, WorkerUpdate&& change, Time now) {
  Worker* worker = state_.registry.workers().find(handle);
  if (worker == nullptr) return false;
  const std::pair offered(worker->is_up(now), worker->models.hash());
  const UpdateEffect effect = apply_update(*worker, change, state_.registry.prefixes(), state_.settings.health, now);
  // Events come at every step of an engine, and free nothing that a held request waits for.
  if (!std::holds_alternative<update::Events>(change)) state_.changes.mark_dirty(handle.slot);
  if (std::holds_alternative<update::Draining>(change)) state_.registry.roles_changed();
  const bool is_pause_or_its_end = effect != UpdateEffect::none && std::holds_alternative<update::Paused>(change);
  if (effect == UpdateEffect::rejoined || is_pause_or_its_end ||
      (worker->is_up(now) && offered != std::pair(true, worker->models.hash())))
    state_.changes.is_fleet_dirty = true;
  return effect != UpdateEffect::none;
}

void Router::update(KdnHandle handle, KdnUpdate&& change, Time now) {
  if (Kdn* kdn = state_.registry.kdns().find(handle)) apply_update(*kdn, change, now);
}

void Router::note_stored_response(std::uint64_t response, const Leg& leg, Time now) {
  state_.registry.responses().note(response, leg.handle);
  state_.peers.publish({PeerEvent::Kind::stored_response, response, now, leg.worker->id});
}

void Router::note_stored_object(std::uint64_t object, const std::string& worker, Time now) {
  state_.registry.objects().note(object, worker);
  state_.peers.publish({PeerEvent::Kind::stored_object, object, now, worker});
}

void Router::note_pace(WorkerHandle handle, Duration per_token, Time now) {
  if (Worker* worker = state_.registry.workers().find(handle)) state_.outliers.note_pace(*worker, per_token, now);
}

void Router::blame(WorkerHandle handle, Time now) {
  if (Worker* worker = state_.registry.workers().find(handle)) state_.outliers.blame(*worker, now);
  state_.changes.mark_dirty(handle.slot);
}

std::vector<Worker*> Router::allowed_workers(const Request& request, Time now) {
  std::vector<Worker*> workers;
  state_.registry.candidates(request.worker_query(), now, workers);
  selector_.keep_allowed(request, workers, now);
  return workers;
}

std::vector<std::string> Router::missing_labels() const {
  std::vector<std::string> labels = selector_.context().labels().asked();
  std::erase_if(labels, [this](const std::string& label) {
    return std::ranges::any_of(registry().workers().all(),
                               [&](const Worker* each) { return each->spec->labels.contains(label); });
  });
  return labels;
}

std::variant<Explanation, Refusal> Router::explain(const Request& request, Time now) {
  state_.ledger.release_guessed_prefills(now);
  return selector_.explain(request, now);
}

}  // namespace kvroute
