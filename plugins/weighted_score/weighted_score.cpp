// In the style of llm-d's default scorers: a weighted sum of the cached share of the prompt, the queue and the use of
// the KV cache, each scaled to 0..1. O(workers) per pick. Shares hide sizes, so it loses where prompts differ much in
// length.
#include <algorithm>

#include "kvroute/strategy.hpp"

namespace {

struct WeightedScore {
  double prefix_weight = 3;
  double queue_weight = 2;
  double kv_weight = 2;

  void parameters(kvr::Parameters& p) {
    p.number("prefix_weight", prefix_weight, 0, 1e6, "For the cached share of the prompt");
    p.number("queue_weight", queue_weight, 0, 1e6, "For waiting requests, from the fewest to the most");
    p.number("kv_weight", kv_weight, 0, 1e6, "For the share of the cache that requests in flight hold");
  }

  kvr::Decision select(const kvr::Context& context) const {
    if (context.worker_count() == 0) return kvr::place(KVR_NONE);
    const auto queues = std::ranges::minmax(context.workers(), {}, &kvr_worker::waiting);
    const double span = std::max(1U, queues.max->waiting - queues.min->waiting);
    const double length = context.request().prompt_tokens;
    const std::uint32_t* cached = context.prefix().cached_tokens;
    return kvr::place(context.lowest([&](std::uint32_t i) {
      const kvr_worker& worker = context.worker(i);
      const double used =
          std::min(1.0, static_cast<double>(worker.active_tokens) / static_cast<double>(worker.cache_tokens));
      return -prefix_weight * cached[i] / length + queue_weight * (worker.waiting - queues.min->waiting) / span +
             kv_weight * used;
    }));
  }
};

}  // namespace

KVR_STRATEGY(WeightedScore, "weighted_score", "A weighted sum of prefix, queue and KV use, in the style of llm-d")
