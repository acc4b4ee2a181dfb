#include "registry/nodes/node_update.hpp"

#include <utility>

#include "registry/prefix/prefix_index.hpp"

namespace kvroute {
namespace {

// A control port that hangs would otherwise cost every request its whole time-out.
constexpr std::uint32_t kSilentLoadsBeforePause = 3;
constexpr std::chrono::seconds kLoadPause(10);
// Behind a proxy, a restart looks like any other failure. One that lasts this long is taken for a restart.
constexpr std::chrono::seconds kLongestOutageWithCache(60);
constexpr std::chrono::seconds kPauseAfterAbort(1);
constexpr std::uint32_t kTextFailuresBeforeDown = 3;

UpdateEffect flip(bool& flag, bool value, UpdateEffect effect = UpdateEffect::changed) {
  return std::exchange(flag, value) != value ? effect : UpdateEffect::none;
}

template <class Node, class Load>
void take_heartbeat(Node& node, const update::Heartbeat<Load>& heartbeat) {
  node.reported = heartbeat.load;
  node.expires_at = heartbeat.expires_at;
  node.contradicted = heartbeat.is_contradicted;
}

struct WorkerUpdater {
  using enum UpdateEffect;

  void start_afresh() const {
    prefixes.reset(worker);
    worker.epoch.end();
  }
  void restart() const {
    prefixes.reset(worker);
    worker.epoch.end_with_restart();
    worker.counted_prompt_tokens = 0;
    worker.lacked_apis = 0;
    want_local_rank(false);
  }
  void want_local_rank(bool wants) const {
    if (worker.spec->wants_local_rank == wants) return;
    WorkerSpec spec = *worker.spec;
    spec.wants_local_rank = wants;
    worker.spec = std::make_shared<const WorkerSpec>(std::move(spec));
    start_afresh();  // What was sent to it may have gone to another rank.
  }
  void take_new_weights() const {
    prefixes.reset(worker);
    worker.epoch.end_with_new_weights();
  }

  UpdateEffect operator()(update::Reachable& said) const {
    if (worker.healthy) worker.down_since = now;
    if (!said.is_up) std::swap(worker.why_down, said.problem);
    if (said.is_gone || (said.is_up && now - worker.down_since > kLongestOutageWithCache)) restart();
    // Even a short outage may have brought other weights.
    if (said.is_up != worker.healthy) worker.epoch.end();
    return flip(worker.healthy, said.is_up, said.is_up ? rejoined : changed);
  }

  UpdateEffect operator()(update::Busy& said) const {
    worker.health.back_off(now + said.pause);
    return none;
  }
  // It is asked again now and then, since another engine can take its place unnoticed.
  UpdateEffect operator()(update::LacksApi& said) const {
    constexpr std::chrono::minutes kLackKept(1);
    if (now >= worker.lacks_apis_until) {
      worker.lacked_apis = 0;
      worker.lacks_apis_until = now + kLackKept;
    }
    worker.lacked_apis |= 1U << static_cast<unsigned>(said.api);
    return none;
  }
  // An engine gives up its cache when it goes to sleep.
  UpdateEffect operator()(update::Asleep& said) const {
    if (worker.asleep != said.is_asleep) start_afresh();
    if (!worker.asleep) worker.asleep_since = now;
    return flip(worker.asleep, said.is_asleep, rejoined);
  }
  UpdateEffect operator()(update::Paused& said) const {
    if (!worker.paused) worker.paused_since = now;
    if (worker.paused && !said.is_paused) worker.health.forgive(now);
    return flip(worker.paused, said.is_paused);
  }
  UpdateEffect operator()(update::LocalRank& /*said*/) const {
    want_local_rank(true);
    return none;
  }
  UpdateEffect operator()(update::Draining& said) const {
    if (!worker.draining) worker.draining_since = now;
    return flip(worker.draining, said.is_draining);
  }

  UpdateEffect operator()(update::Restarted& /*said*/) const {
    prefixes.reset(worker);
    worker.epoch.end_with_declaration();
    worker.models = {};
    worker.counted_prompt_tokens = 0;
    worker.lacked_apis = 0;
    worker.silent_loads = 0;
    worker.loads_paused_until = {};
    return rejoined;
  }

  UpdateEffect operator()(update::Models& said) const {
    if (worker.spec->url != said.asked.url || worker.spec->models != said.asked.models) return none;
    const Model *before = worker.models.base_of({}), *after = said.list.base_of({});
    if (before != nullptr && after != nullptr && !before->card.empty() &&
        std::tie(before->id, before->root) != std::tie(after->id, after->root))
      worker.epoch.end();
    if (!said.list.empty()) std::swap(worker.models, said.list);
    return flip(worker.models_need_key, said.needs_key);
  }

  UpdateEffect operator()(update::Setup& said) const {
    const std::uint64_t stated = worker.stated_cache_tokens();
    worker.reported_cache = said.cache;
    worker.stamps_from_body = said.stamps_from_body;
    // What was learned corrected another figure.
    if (worker.stated_cache_tokens() != stated) worker.cache_correction = {};
    return none;
  }

  UpdateEffect operator()(update::Metrics& said) const {
    const EngineMetrics& reading = said.reading;
    const bool has_restarted = reading.prompt_tokens < worker.counted_prompt_tokens;
    if (has_restarted) restart();
    worker.counted_prompt_tokens = reading.prompt_tokens;
    const std::uint64_t all = reading.running + reading.waiting;
    const auto foreign = static_cast<std::uint32_t>(all - std::min(all, worker.placements - said.ended_before));
    const auto used = static_cast<std::uint64_t>(reading.kv_use * static_cast<double>(reading.cache.gpu_tokens));
    worker.foreign = {.requests = foreign,
                      .waiting = std::min(foreign, reading.waiting),
                      .tokens = foreign == 0 ? 0 : used - std::min(used, prefixes.use(worker).active_tokens),
                      .fresh_until = said.fresh_until,
                      .is_queue_empty = reading.waiting == 0};
    worker.seen_batch_limit.observe(reading);
    worker.queue_limit.observe(reading);
    worker.miss_share.observe(reading);
    if (reading.max_adapters != 0) worker.adapters.report(reading.running_adapters, reading.max_adapters);
    return has_restarted ? changed : none;
  }

  UpdateEffect operator()(update::Events& said) const {
    prefixes.follow(worker, said.status, said.changes, now);
    const auto clears = [](const TreeChange& each) { return std::holds_alternative<tree_change::Cleared>(each); };
    if (std::ranges::any_of(said.changes, clears)) worker.epoch.doubt();
    return none;
  }

  UpdateEffect operator()(update::Replaced& /*said*/) const {
    worker.epoch.end_with_restart();
    return none;
  }

  UpdateEffect operator()(update::Traits& said) const {
    if (said.epoch != worker.epoch.number) return none;
    if (said.has_moved) take_new_weights();
    std::swap(worker.epoch.traits, said.traits);
    return changed;
  }

  UpdateEffect operator()(update::WeightSigns& said) const {
    WeightsEpoch& epoch = worker.epoch;
    const std::uint32_t before = epoch.number;
    bool has_changed = false;
    if (said.page) {
      has_changed = !epoch.page.route.empty() && !said.page->route.empty() && *said.page != epoch.page;
      // What was measured before its page first answered lacks the version.
      if (epoch.page.route.empty() && !said.page->version.empty()) epoch.end();
      if (!said.page->route.empty()) epoch.page = *said.page;
    }
    if (const EngineMetrics* metrics = said.metrics) {
      // It may have had them before the router started.
      if (!epoch.updates && metrics->weight_updates != 0 && !epoch.was_declared_anew) {
        epoch.has_new_weights = true;
        epoch.end();
      }
      const double earlier = std::exchange(epoch.updates, metrics->weight_updates).value_or(metrics->weight_updates);
      const bool is_updated = metrics->is_updating || earlier != metrics->weight_updates;
      if (is_updated && !epoch.is_in_round) ++epoch.rounds;
      if (is_updated || said.is_periodic) epoch.is_in_round = is_updated;
      has_changed = has_changed || is_updated;
      epoch.aborts = metrics->aborts;
    }
    if (said.is_silent) epoch.doubt();
    if (has_changed) take_new_weights();
    if (!has_changed && said.page) epoch.unchanged_at = said.asked;
    return epoch.number != before ? changed : none;
  }

  UpdateEffect operator()(update::Aborted& /*said*/) const {
    worker.health.back_off(now + kPauseAfterAbort);
    worker.epoch.doubt();
    return none;
  }

  // An unreachable worker is passed over until it shows life.
  UpdateEffect operator()(update::CallFailed& said) const {
    if (worker.spec->url != said.url) return none;
    if (said.may_have_restarted) start_afresh();
    if (worker.healthy) worker.down_since = now;
    if (said.is_unreachable && worker.healthy) worker.why_down = said.problem;
    return said.is_unreachable ? flip(worker.healthy, false) : none;
  }

  UpdateEffect operator()(update::KvLoadEnded& said) const {
    worker.silent_loads = said.was_silent ? worker.silent_loads + 1 : 0;
    if (worker.silent_loads >= kSilentLoadsBeforePause) worker.loads_paused_until = now + kLoadPause;
    return none;
  }

  UpdateEffect operator()(update::Heartbeat<WorkerLoad>& said) const {
    take_heartbeat(worker, said);
    if (said.is_sign_of_life && !worker.healthy) worker.epoch.end();
    return said.is_sign_of_life ? flip(worker.healthy, true) : none;
  }

  Worker& worker;
  PrefixIndex& prefixes;
  Time now;
};

struct KdnUpdater {
  void operator()(update::Reachable& said) const { kdn.reachable = said.is_up; }
  void operator()(update::Awaited& said) const { kdn.awaited_until = said.until; }
  void operator()(update::Heartbeat<KdnLoad>& said) const { take_heartbeat(kdn, said); }

  void operator()(update::Refreshed& said) const {
    if (kdn.spec->url != said.url) return;
    kdn.stale = !said.index;
    if (kdn.stale) return;
    kdn.indexed = true;
    kdn.indexed_at = now;
    std::swap(kdn.index, said.index);
  }

  void operator()(update::TextFetched& said) const {
    kdn.text_failures = said.has_failed ? kdn.text_failures + 1 : 0;
    if (said.was_silent || kdn.text_failures >= kTextFailuresBeforeDown) kdn.reachable = false;
  }

  Kdn& kdn;
  Time now;
};

}  // namespace

UpdateEffect apply_update(Worker& worker, WorkerUpdate& change, PrefixIndex& prefixes, const HealthPolicy& policy,
                          Time now) {
  const UpdateEffect effect = std::visit(WorkerUpdater{worker, prefixes, now}, change);
  if (effect == UpdateEffect::rejoined) worker.health.start(policy, now);
  return effect;
}

void apply_update(Kdn& kdn, KdnUpdate& change, Time now) { std::visit(KdnUpdater{kdn, now}, change); }

}  // namespace kvroute
