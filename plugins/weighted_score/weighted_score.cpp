// In the style of llm-d's default scorers: a weighted sum of the cached share of the prompt, the queue and the use of
// the KV cache, each scaled to 0..1. O(workers) per pick. Shares hide sizes, so it loses where prompts differ much in
// length.
// It splits and pulls by llm-d's thresholds.
#define KVR_NEEDS_MINOR 1u

#include <algorithm>

#include "kvroute/strategy.hpp"

namespace {

struct WeightedScore {
  double prefix_weight = 3;
  double queue_weight = 2;
  double kv_weight = 2;
  std::int64_t split_tokens = 16;
  std::int64_t pull_tokens = 2048;

  void parameters(kvr::Parameters& p) {
    p.number("prefix_weight", prefix_weight, 0, 1e6, "For the cached share of the prompt");
    p.number("queue_weight", queue_weight, 0, 1e6, "For waiting requests, from the fewest to the most");
    p.number("kv_weight", kv_weight, 0, 1e6, "For the share of the cache that requests in flight hold");
    p.integer("split_tokens", split_tokens, 1, 1e9, "A request is split if this many of its tokens are uncached");
    p.integer("pull_tokens", pull_tokens, 1, 1e9, "A prefix is pulled if another worker has this many tokens more");
  }

  kvr::Decision select(const kvr::Context& context) const {
    if (context.worker_count() == 0) return kvr::place(KVR_NONE);
    const auto queues = std::ranges::minmax(context.workers(), {}, &kvr_worker::waiting);
    const double span = std::max(1U, queues.max->waiting - queues.min->waiting);
    const double length = context.request().prompt_tokens;
    const std::uint32_t* cached = context.prefix().cached_tokens;
    kvr::Decision decision = kvr::place(context.best([&](std::uint32_t i) {
      const kvr_worker& worker = context.worker(i);
      const double used =
          std::min(1.0, static_cast<double>(worker.active_tokens) / static_cast<double>(worker.cache_tokens));
      return -prefix_weight * cached[i] / length + queue_weight * (worker.waiting - queues.min->waiting) / span +
             kv_weight * used;
    }));
    add_transfer(context, decision);
    return decision;
  }

  void add_transfer(const kvr::Context& context, kvr::Decision& decision) const {
    decision.flags = KVR_WHOLE;
    const kvr_sources& sources = context.sources();
    const std::uint32_t i = decision.worker;
    if (context.worker(i).role >= KVR_ROLE_DECODE && context.uncached_tokens(i) >= split_tokens) {
      std::uint32_t longest = 1;
      for (std::uint32_t s = 0; s < sources.count; ++s) longest = std::max(longest, sources.workers[s]->waiting);
      decision.prefill_worker = context.lowest_source(KVR_TRANSFER_SPLIT, i, [&](std::uint32_t s) {
        return -prefix_weight * sources.cached_tokens[s] / context.request().prompt_tokens +
               queue_weight * sources.workers[s]->waiting / longest;
      });
    }
    const std::uint32_t source = context.lowest_source(KVR_TRANSFER_PULL, i, [&](std::uint32_t s) {
      return std::pair(~sources.cached_tokens[s], sources.workers[s]->waiting);
    });
    if (source != KVR_NONE && sources.cached_tokens[source] >= context.prefix().cached_tokens[i] + pull_tokens)
      decision.kv_source = source;
  }
};

}  // namespace

KVR_STRATEGY(WeightedScore, "weighted_score", "A weighted sum of prefix, queue and KV use, in the style of llm-d")
