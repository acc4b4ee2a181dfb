#include "engine/routing/pools.hpp"

#include <cassert>

#include "base/rendezvous.hpp"

namespace kvroute {

void Pools::set(std::vector<PoolChange> changes, Registry& registry) {
  assert(!changes.empty() && changes.size() <= kMaxPools);
  std::vector<std::unique_ptr<Pool>> old = std::exchange(pools_, {});
  std::bitset<kMaxPools> taken;
  for (const PoolChange& change : changes) {
    const auto same = std::ranges::find_if(old, [&](const auto& p) { return p && p->spec.name == change.spec.name; });
    if (same != old.end()) taken.set((*same)->number);
    pools_.push_back(same != old.end() ? std::move(*same) : nullptr);
  }
  for (std::uint32_t i = 0, number = 0; i < changes.size(); ++i) {
    if (!pools_[i]) {
      while (taken[number]) ++number;
      pools_[i] = std::make_unique<Pool>(settings_);
      pools_[i]->number = number++;
    }
    if (pools_[i]->spec.shadow != changes[i].spec.shadow) pools_[i]->shadow_stats = {};
    pools_[i]->spec = std::move(changes[i].spec);
  }
  for (std::size_t i = 0; i < changes.size(); ++i) {
    if (changes[i].strategy) swap_strategy(*pools_[i], std::move(changes[i].strategy), registry);
    assert(pools_[i]->strategy());
    pools_[i]->spec.strategy = pools_[i]->strategy()->choice();
    set_shadow(*pools_[i], std::move(changes[i].shadow), registry);
  }
  for (const std::unique_ptr<Pool>& pool : pools_)
    pool->members = number_for({.pool = pool->spec.workers_of.empty() ? pool->spec.name : pool->spec.workers_of});
  for (Worker* worker : registry.workers().all()) worker->pool = number_for(*worker->spec);
  registry.roles_changed();
  for (const std::unique_ptr<Pool>& gone : old) {
    if (!gone) continue;
    registry.forget_pool(gone->number);
    release(gone->swap_strategy(nullptr));
    if (gone->shadow) release(gone->shadow->swap_strategy(nullptr));
  }
}

void Pools::install(Pool& pool, std::shared_ptr<Strategy> strategy, const Registry& registry) {
  release(pool.swap_strategy(std::move(strategy)));
  Strategy& fresh = *pool.strategy();
  for (const Worker* worker : registry.workers().all()) fresh.node_joined(KVR_NODE_WORKER, node_view(*worker));
  for (const Kdn* kdn : registry.kdns().all()) fresh.node_joined(KVR_NODE_KDN, node_view(*kdn));
  pool.spec.strategy = fresh.choice();
}

void Pools::set_shadow(Pool& pool, std::shared_ptr<Strategy> strategy, const Registry& registry) {
  if (!pool.spec.shadow && pool.shadow) release(std::exchange(pool.shadow, nullptr)->swap_strategy(nullptr));
  if (!strategy) return;
  if (!pool.shadow) pool.shadow = std::make_unique<Pool>(settings_, true);
  pool.shadow->spec.name = pool.spec.name;
  install(*pool.shadow, std::move(strategy), registry);
  pool.shadow_stats = {};
}

void Pools::swap_strategy(Pool& pool, std::shared_ptr<Strategy> strategy, const Registry& registry) {
  install(pool, std::move(strategy), registry);
  for (const std::unique_ptr<Pool>& each : pools_) {
    each->baseline = *each->stats;
    each->tenant_stats.clear();
  }
}

void Pools::release(std::shared_ptr<Strategy> strategy) {
  if (strategy.use_count() == 1) retired_.push_back(std::move(strategy));
}

Pool* Pools::find(std::string_view name) const {
  const auto found = std::ranges::find_if(pools_, [&](const auto& pool) { return pool->spec.name == name; });
  return found == pools_.end() ? nullptr : found->get();
}

const Pool& Pools::of(const Worker& worker) const {
  return **std::ranges::find(pools_, worker.pool, [](const auto& pool) { return pool->number; });
}

std::uint32_t Pools::number_for(const WorkerSpec& worker) const {
  std::optional<std::uint32_t> first;
  for (const std::unique_ptr<Pool>& pool : pools_) {
    if (!pool->spec.workers_of.empty()) continue;
    if (pool->spec.name == worker.pool) return pool->number;
    first = first.value_or(pool->number);
  }
  return first.value();
}

Pool& Pools::choose(const Request& request, std::bitset<kMaxPools> present) const {
  if (pools_.size() == 1) return *pools_.front();
  Pool* best = nullptr;
  double best_score = -1;
  for (const std::unique_ptr<Pool>& pool : pools_) {
    if (!present[pool->members]) continue;
    const double score = rendezvous_score(pool->spec.name, pool->spec.weight, request.conversation());
    if (score <= best_score) continue;
    best = pool.get();
    best_score = score;
  }
  assert(best != nullptr);
  return *best;
}

Pool& Pools::choose(const Request& request, std::vector<Worker*>& workers) const {
  if (pools_.size() == 1) return *pools_.front();
  std::bitset<kMaxPools> present;
  for (const Worker* worker : workers) present.set(worker->pool);
  Pool& pool = choose(request, present);
  std::erase_if(workers, [&](const Worker* worker) { return worker->pool != pool.members; });
  return pool;
}

}  // namespace kvroute
