#include "engine/telemetry/snapshot.hpp"

namespace kvroute {

std::string_view state_of(const Worker& worker, Time now) {
  if (now > worker.expires_at) return "expired";
  if (worker.draining) return "draining";
  if (!worker.healthy) return "down";
  if (worker.asleep) return "asleep";
  if (worker.health.ejected(now)) return "ejected";
  return worker.health.stalled(now) ? "stalled" : "up";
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
    gate_policy = router.settings().gate;
    gate = router.gate_counts();
    transfer_denials = router.gate().between_workers().denials();
    decisions = router.recent_decisions();

    std::array<std::size_t, kMaxPools> members{}, usable{};
    std::array<double, kMaxPools> active_tokens{}, cache_tokens{};
    for (const Worker* worker : router.registry().workers().all()) {
      workers.push_back({worker->spec, worker->identity(), router.pools().all()[worker->pool]->spec.name,
                         state_of(*worker, now), worker->is_sound(now), worker->inflight(now), worker->capacity(),
                         worker->placements - worker->peer_placements, worker->health.ejections(), worker->hit_audit,
                         worker->feed, worker->transfers.traits});
      ++members.at(worker->pool);
      if (workers.back().usable) ++usable.at(worker->pool);
      active_tokens.at(worker->pool) += static_cast<double>(router.registry().prefixes().use(*worker).active_tokens);
      if (workers.back().usable) cache_tokens.at(worker->pool) += static_cast<double>(worker->cache_tokens());
    }
    for (const std::unique_ptr<Pool>& pool : router.pools().all()) {
      const Returns* returns = router.registry().find_returns(pool->members);
      const double working_set = active_tokens.at(pool->members) + static_cast<double>(pool->room.tokens()) +
                                 (returns != nullptr ? returns->expected_tokens(now) : 0);
      pools.push_back({pool->spec, *pool->stats, members.at(pool->members), usable.at(pool->members),
                       pool->queue.size(), pool->quarantined(now), pool->faults(), pool->last_fault(),
                       pool->strategy()->library().file().digest(), pool->baseline, pool->room.size(), working_set,
                       cache_tokens.at(pool->members), returns != nullptr && returns->are_conversations_long()});
      pools.back().spec.strategy = pool->strategy()->choice();
    }
    for (const Kdn* kdn : router.registry().kdns().all()) {
      kdns.push_back({kdn->spec, kdn->identity(), kdn->index->size()});
      if (kdn->indexed) kdns.back().index_age = now - kdn->indexed_at;
    }
  });
}

}  // namespace kvroute
