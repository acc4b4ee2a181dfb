#include "engine/telemetry/snapshot.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxModelsShown = 8;

struct PoolWaiters {
  std::size_t for_worker = 0, for_room = 0;
  double tokens = 0;  // Of the latter.
};

std::vector<std::string> base_models(const Worker& worker) {
  std::vector<std::string> names;
  for (const Model& model : worker.models.all()) {
    if (names.size() == kMaxModelsShown) break;
    if (model.parent.empty()) names.push_back(model.id);
  }
  return names;
}

std::string_view problem_of(const Kdn& kdn, Time now) {
  if (now > kdn.expires_at) return "has stopped sending heartbeats";
  if (!kdn.reachable) return "does not answer calls for text";
  return kdn.stale ? "does not give its index" : "";
}

}  // namespace

Condition condition_of(const Worker& worker, Time now) {
  if (now > worker.expires_at) return {"expired", "it has stopped sending heartbeats", now - worker.expires_at};
  if (worker.draining) return {"draining", "it is being taken out", now - worker.draining_since};
  if (!worker.healthy) return {"down", "it " + worker.why_down, now - worker.down_since};
  if (worker.asleep) return {"asleep", "its engine has been put to sleep", now - worker.asleep_since};
  if (worker.paused) return {"paused", "its engine has been paused", now - worker.paused_since};
  if (worker.health.ejected(now)) return {"ejected", worker.why_ejected, now - worker.ejected_at};
  if (worker.health.stalled(now)) return {"stalled", "it answers no request", now - worker.health.silent_since()};
  return {};
}

PluginState::PluginState(const Plugin& plugin, Time now)
    : name(plugin.name()),
      file_digest(plugin.library().file().digest()),
      busy(plugin.busy()),
      faults(plugin.faults().count()),
      last_fault(plugin.faults().last()),
      quarantined(plugin.faults().quarantined(now)),
      quarantined_tenants(plugin.faults().quarantined_tenants(now)) {}

PoolState::PoolState(const Pool& pool, Time now)
    : spec(pool.spec),
      picker(pool.strategy()->picker(), now),
      stats(*pool.stats),
      baseline(pool.baseline),
      members(pool.members),
      shadow(pool.shadow ? std::make_shared<PoolState>(*pool.shadow, now) : nullptr),
      shadow_stats(pool.shadow_stats) {
  spec.strategy = pool.strategy()->choice();
  for (std::size_t i = 0; i < pool.stages.size(); ++i)
    stages.emplace_back(pool.strategy()->stage(i), now).record = pool.stages[i];
}

PoolStats PoolState::recent() const {
  using F = PoolStats;
  F recent = stats;
  for (const auto count : {&F::placed, &F::faults, &F::prompt_tokens, &F::predicted_cached_tokens,
                           &F::reported_prompt_tokens, &F::reported_cached_tokens})
    recent.*count -= baseline.*count;
  for (const auto times : {&F::first_token, &F::duration, &F::queue_wait, &F::decision})
    recent.*times = (stats.*times).since(baseline.*times);
  for (std::size_t i = 0; i < recent.outcomes.size(); ++i) recent.outcomes[i] -= baseline.outcomes[i];
  return recent;
}

Snapshot::Snapshot(Dispatcher& dispatcher) {
  dispatcher.with([&](const Router& router, Time time) {
    now = time;
    lock_held = dispatcher.time_held();
    ready = router.ready(now);
    bookings = router.bookings();
    held = router.held();
    missing_labels = router.missing_labels();
    gate_policy = router.settings().gate;
    gate = router.gate_counts();
    transfer_denials = router.gate().between_workers().denials();

    std::array<std::size_t, kMaxPools> members{}, usable{};
    std::array<double, kMaxPools> active_tokens{}, cache_tokens{};
    for (const Worker* worker : router.registry().workers().all()) {
      workers.push_back({worker->spec, worker->identity(), router.pools().of(*worker).spec.name,
                         condition_of(*worker, now), worker->is_sound(now), worker->inflight(now), worker->capacity(),
                         worker->placements - worker->peer_placements, worker->health.ejections(), worker->hit_audit,
                         worker->feed, worker->epoch.traits, base_models(*worker), worker->pool, worker->batch_limit(),
                         static_cast<double>(router.registry().prefixes().use(*worker).active_tokens) /
                             static_cast<double>(worker->cache_tokens())});
      ++members.at(worker->pool);
      if (workers.back().usable) ++usable.at(worker->pool);
      active_tokens.at(worker->pool) += static_cast<double>(router.registry().prefixes().use(*worker).active_tokens);
      if (workers.back().usable) cache_tokens.at(worker->pool) += static_cast<double>(worker->cache_tokens());
    }
    std::map<const PoolStats*, PoolWaiters> by_pool;
    for (const auto& [ticket, waiter] : router.queue().waiters().all()) {
      ++waiting[*waiter.reason];
      if (waiter.reason == WaitReason::no_model) ++awaited_models[waiter.request->model_wait->counted_as];
      PoolWaiters& own = by_pool[waiter.pool.get()];
      if (waiter.reason == WaitReason::worker_busy) ++own.for_worker;
      if (waiter.reason == WaitReason::no_room)
        own = {own.for_worker, own.for_room + 1, own.tokens + waiter.stake->tokens};
    }
    for (const std::unique_ptr<Pool>& pool : router.pools().all()) {
      const PoolWaiters& own = by_pool[pool->stats.get()];
      PoolState& state = pools.emplace_back(*pool, now);
      state.workers = members.at(pool->members);
      state.usable_workers = usable.at(pool->members);
      state.held = own.for_worker;
      state.waiting_for_room = own.for_room;
      state.working_set_tokens = active_tokens.at(pool->members) + own.tokens;
      state.cache_tokens = cache_tokens.at(pool->members);
      for (const auto& [model, estimates] : router.registry().estimates(pool->members)) {
        state.working_set_tokens += estimates.returns.expected_tokens(now);
        state.has_long_conversations |= estimates.returns.are_conversations_long();
      }
    }
    for (const Kdn* kdn : router.registry().kdns().all()) {
      kdns.push_back({kdn->spec, kdn->identity(), kdn->index->size(), {}, problem_of(*kdn, now)});
      if (kdn->indexed) kdns.back().index_age = now - kdn->indexed_at;
    }
  });
}

}  // namespace kvroute
