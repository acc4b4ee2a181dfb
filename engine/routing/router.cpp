#include "engine/routing/router.hpp"

#include <utility>

namespace kvroute {
namespace {

std::vector<PoolChange> load_pools(const Catalog& catalog, const RouterSettings& settings) {
  std::vector<PoolChange> pools;
  for (const PoolSpec& spec :
       settings.pools.empty() ? std::vector<PoolSpec>{{.strategy = settings.strategy}} : settings.pools)
    pools.push_back({spec, catalog.create(spec.strategy, host_services(settings))});
  return pools;
}

}  // namespace

Router::Router(const Catalog& catalog, const RouterSettings& settings)
    : Router(settings, load_pools(catalog, settings)) {}

Router::Router(RouterSettings settings, std::vector<PoolChange> pools) : settings_(std::move(settings)) {
  set_pools(std::move(pools));
}

void Router::set_pools(std::vector<PoolChange> changes) {
  pools_.set(std::move(changes), registry_);
  selector_.fleet_changed();
  changes_.is_fleet_dirty = true;
}

void Router::swap_strategy(Pool& pool, std::shared_ptr<Strategy> strategy) {
  pools_.swap_strategy(pool, std::move(strategy), registry_);
  changes_.is_fleet_dirty = true;
}

void Router::set_policies(const RouterSettings& settings) {
  gate_.set_policy(settings.gate);
  settings_.gate = settings.gate;
  settings_.queue = settings.queue;
  settings_.shortlist_above = settings.shortlist_above;
  settings_.health = settings.health;
  settings_.tenants = settings.tenants;
  settings_.slow_decision = settings.slow_decision;
  changes_.is_fleet_dirty = true;
}

template <class Node>
Node& Router::put_node(const NodeTable<Node>& table, std::uint32_t kind, typename Node::Spec spec) {
  const bool is_new = table.find(spec.id) == nullptr;
  Node& node = registry_.put(std::move(spec));
  for (const std::unique_ptr<Pool>& pool : pools_.all()) {
    if (is_new) pool->strategy()->node_joined(kind, node_view(node));
  }
  changes_.is_fleet_dirty = true;
  return node;
}

template <class Node>
void Router::remove_node(const NodeTable<Node>& table, std::uint32_t kind, Handle<Node> handle, Time now) {
  Node* node = table.find(handle);
  if (node == nullptr) return;
  for (const std::unique_ptr<Pool>& pool : pools_.all()) pool->strategy()->node_left(kind, node_view(*node));
  registry_.remove(*node, now);
  selector_.fleet_changed();
  changes_.is_fleet_dirty = true;
}

const Worker& Router::put(WorkerSpec spec) {
  Worker& worker = put_node(registry_.workers(), KVR_NODE_WORKER, std::move(spec));
  worker.pool = pools_.position_of(*worker.spec);
  selector_.fleet_changed();
  return worker;
}
const Kdn& Router::put(KdnSpec spec) { return put_node(registry_.kdns(), KVR_NODE_KDN, std::move(spec)); }
void Router::remove(WorkerHandle handle, Time now) { remove_node(registry_.workers(), KVR_NODE_WORKER, handle, now); }
void Router::remove(KdnHandle handle, Time now) { remove_node(registry_.kdns(), KVR_NODE_KDN, handle, now); }

bool Router::update(WorkerHandle handle, WorkerUpdate&& change, Time now) {
  Worker* worker = registry_.workers().find(handle);
  if (worker == nullptr) return false;
  const UpdateEffect effect = apply_update(*worker, change, registry_.prefixes(), settings_.health, now);
  changes_.mark_dirty(handle.slot);
  if (effect == UpdateEffect::rejoined) changes_.is_fleet_dirty = true;
  return effect != UpdateEffect::none;
}

void Router::update(KdnHandle handle, KdnUpdate&& change, Time now) {
  if (Kdn* kdn = registry_.kdns().find(handle)) apply_update(*kdn, change, now);
}

void Router::note_stored_response(std::uint64_t response, const Leg& leg, Time now) {
  registry_.responses().note(response, leg.handle);
  peers_.publish({PeerEvent::Kind::stored_response, response, now, leg.worker->id});
}

void Router::blame(WorkerHandle handle, Time now) {
  if (Worker* worker = registry_.workers().find(handle)) outliers_.blame(*worker, now);
  changes_.mark_dirty(handle.slot);
}

std::variant<Explanation, Refusal> Router::explain(const Request& request, Time now) {
  ledger_.release_guessed_prefills(now);
  return selector_.explain(request, now);
}

}  // namespace kvroute
