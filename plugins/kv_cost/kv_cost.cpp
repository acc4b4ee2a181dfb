// In the style of Dynamo's KV router: the tokens that a worker would have to prefill, plus those that it holds for
// decoding. O(workers) per pick. It loses where held tokens outweigh a hit that would save more time.
// With prefill workers, it splits by Dynamo's conditional rule. It pulls nothing.
#define KVR_NEEDS_MINOR 1u

#include "kvroute/strategy.hpp"

namespace {

struct KvCost {
  double overlap_weight = 1;
  std::int64_t local_tokens = 2048;
  double local_share = 0.7;

  void parameters(kvr::Parameters& p) {
    p.number("overlap_weight", overlap_weight, 0, 1e6, "A token to prefill, against one that is held");
    p.integer("local_tokens", local_tokens, 0, 1e9, "A request is not split if fewer of its tokens are uncached");
    p.number("local_share", local_share, 0, 1, "And if they are less than this share of it");
  }

  kvr::Decision select(const kvr::Context& context) const {
    kvr::Decision decision = kvr::place(context.best([&](std::uint32_t i) {
      const kvr_worker& worker = context.worker(i);
      return overlap_weight * static_cast<double>(worker.queued_tokens + context.uncached_tokens(i)) +
             static_cast<double>(worker.active_tokens);
    }));
    decision.flags = KVR_WHOLE;
    if (decision.worker == KVR_NONE || context.worker(decision.worker).role < KVR_ROLE_DECODE) return decision;
    const std::uint32_t tokens = context.request().prompt_tokens, uncached = context.uncached_tokens(decision.worker);
    if (uncached < local_tokens && uncached < local_share * tokens) return decision;
    const kvr_sources& sources = context.sources();
    decision.prefill_worker = context.lowest_source(KVR_TRANSFER_SPLIT, decision.worker, [&](std::uint32_t s) {
      return sources.workers[s]->queued_tokens + tokens - sources.cached_tokens[s];
    });
    return decision;
  }
};

}  // namespace

KVR_STRATEGY(KvCost, "kv_cost", "Tokens to prefill plus tokens held, in the style of Dynamo")
