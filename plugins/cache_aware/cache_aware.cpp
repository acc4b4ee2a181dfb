// In the style of the SGLang router: follow the longest cached prefix, unless the load is far out of balance; send a
// new prompt to the worker with the fewest in flight. O(workers) per pick. It loses when one prefix is hot, since
// it does nothing until the imbalance is large.
// With prefill workers, every request is split, and the same rule picks among them. It pulls nothing.
#define KVR_NEEDS_MINOR 1u

#include <algorithm>

#include "kvroute/strategy.hpp"

namespace {

struct CacheAware {
  double cache_threshold = 0.3;
  std::int64_t balance_abs_threshold = 64;
  double balance_rel_threshold = 1.5;

  void parameters(kvr::Parameters& p) {
    p.number("cache_threshold", cache_threshold, 0, 1, "The cached share of a prompt above which it follows the cache");
    p.integer("balance_abs_threshold", balance_abs_threshold, 0, 1e9, "Out of balance is this many more in flight");
    p.number("balance_rel_threshold", balance_rel_threshold, 1, 1e6, "And this many times as many");
  }

  kvr::Decision select(const kvr::Context& context) const {
    if (context.worker_count() == 0) return kvr::place(KVR_NONE);
    kvr::Decision decision = kvr::place(pick(context, context.workers(), context.prefix().cached_tokens,
                                             [&](auto score) { return context.lowest(score); }));
    decision.flags = KVR_WHOLE;
    const kvr_sources& sources = context.sources();
    const auto lowest = [&](auto score) { return context.lowest_source(KVR_TRANSFER_SPLIT, decision.worker, score); };
    if (context.worker(decision.worker).role >= KVR_ROLE_DECODE && lowest([](std::uint32_t) { return 0; }) != KVR_NONE)
      decision.prefill_worker = pick(context, {sources.workers, sources.count}, sources.cached_tokens, lowest);
    return decision;
  }

  // `lowest` finds the index with the lowest score among those that may be picked.
  template <class Lowest>
  std::uint32_t pick(const kvr::Context& context, std::span<const kvr_worker* const> workers,
                     const std::uint32_t* cached, Lowest lowest) const {
    const std::uint32_t idlest = lowest([&](std::uint32_t i) { return workers[i]->inflight; });
    const std::uint32_t least = workers[idlest]->inflight;
    const std::uint32_t most = workers[lowest([&](std::uint32_t i) { return ~workers[i]->inflight; })]->inflight;
    if (most - least > balance_abs_threshold && most > balance_rel_threshold * least) return idlest;
    const std::uint32_t warmest = lowest([&](std::uint32_t i) { return ~cached[i]; });
    return cached[warmest] > cache_threshold * context.request().prompt_tokens ? warmest : idlest;
  }
};

}  // namespace

KVR_STRATEGY(CacheAware, "cache_aware", "The longest cached prefix unless far out of balance, in the style of SGLang")
