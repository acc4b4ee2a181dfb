#include "engine/routing/shadows.hpp"

#include <cmath>
#include <numbers>

namespace kvroute {
namespace {

// No request needs any of a shadow's plugins, so one in quarantine silences them all.
bool is_listening(const Pool& pool, const Asking& asking) {
  return pool.shadow && std::ranges::none_of(pool.shadow->strategy()->plugins(), [&](const auto& plugin) {
           return plugin->faults().quarantined_for(asking.tenant, asking.now);
         });
}

}  // namespace

void Shadows::compare(Pool& pool, Selector& serving, const kvr_decision& decision) {
  Context& real = serving.context();
  if (!is_listening(pool, real.asking()) || !real.request().has_prefill) return;
  ShadowStats& stats = pool.shadow_stats;
  // Evenly spread, and in step with no strategy that takes turns.
  if (std::fmod(static_cast<double>(stats.seen++) * std::numbers::phi, 1) >= pool.spec.shadow->sample) return;
  ++stats.asked;

  const Time started = state_.settings.read_stopwatch();
  const std::optional<Refusal> refusal = selector_.load_like(serving, *pool.shadow);
  Context& own = selector_.context();
  const kvr_decision answer = refusal ? open_decision() : pool.shadow->decide(own);
  const Duration took = state_.settings.read_stopwatch() - started;
  stats.decision.add(to_seconds(took));
  took_ += took;

  if (refusal || answer.action == KVR_REJECT) {
    ++(refusal && refusal->reason == Refusal::Reason::filtered ? stats.would_wait : stats.would_refuse);
    return;
  }
  if (!pool.shadow->strategy()->picker().last_fault().empty()) return;
  if (answer.action != KVR_PLACE) ++stats.would_wait;
  if (own.workers()[answer.worker] == real.workers()[decision.worker]) ++stats.agreed;
  stats.own.add(own.predict(answer));
  stats.serving.add(real.predict(decision));
}

Follower Shadows::follow(const Pool& pool, const Asking& asking, kvr_placement placement) {
  if (!is_listening(pool, asking)) return {};
  placement.word = 0;
  const Time started = state_.settings.read_stopwatch();
  Follower follower(pool.shadow->strategy(), asking, placement);
  took_ += state_.settings.read_stopwatch() - started;
  return follower;
}

}  // namespace kvroute
