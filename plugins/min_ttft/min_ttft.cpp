// In the style of Mooncake's Conductor: the lowest predicted time to first token, with a pull of the longest prefix
// where that is quicker than computing it. With prefill workers, every request is split. O(workers × sources) per pick.
// Each request looks after itself alone, so under load it recomputes prefixes that it should have waited for.
#define KVR_NEEDS_MINOR 1u

#include <algorithm>

#include "kvroute/strategy.hpp"

namespace {

struct MinTtft {
  double queue_weight = 1;

  void parameters(kvr::Parameters& p) {
    p.number("queue_weight", queue_weight, 0, 1e6, "Time spent waiting, against time spent on this prefill");
  }

  kvr::Decision select(const kvr::Context& context) const {
    if (context.worker_count() == 0) return kvr::place(KVR_NONE);
    const kvr_sources& sources = context.sources();
    kvr::Decision decision = kvr::place(context.lowest([&](std::uint32_t i) { return context.worker(i).inflight; }));
    decision.flags = KVR_WHOLE;
    if (context.worker(decision.worker).role >= KVR_ROLE_DECODE) {
      decision.prefill_worker = context.lowest_source(KVR_TRANSFER_SPLIT, decision.worker, [&](std::uint32_t s) {
        return queue_weight * sources.workers[s]->queued_s + sources.prefill_s[s];
      });
      if (decision.prefill_worker != KVR_NONE) return decision;
    }
    decision.worker = context.best(
        [&](std::uint32_t i) { return queue_weight * context.worker(i).queued_s + quickest(context, i).first; });
    decision.kv_source = quickest(context, decision.worker).second;
    return decision;
  }

  // The seconds, and the source of the pull if there is one.
  static std::pair<double, std::uint32_t> quickest(const kvr::Context& context, std::uint32_t i) {
    const std::pair alone(context.prefix().prefill_s[i], KVR_NONE);
    const std::uint32_t source = context.lowest_source(
        KVR_TRANSFER_PULL, i, [&](std::uint32_t s) { return ~context.sources().cached_tokens[s]; });
    const std::optional<kvr_transfer> pull =
        source == KVR_NONE ? std::nullopt : context.transfer(KVR_TRANSFER_PULL, source, i);
    return pull ? std::min(alone, std::pair(pull->wait_s + pull->seconds + pull->prefill_s, source)) : alone;
  }
};

}  // namespace

KVR_STRATEGY(MinTtft, "min_ttft", "The lowest predicted time to first token, in the style of Mooncake")
