// In the style of the SGLang router: follow the longest cached prefix, unless the load is far out of balance; send a
// new prompt to the worker that has been sent the least. O(workers) per pick. It loses when one prefix is hot, since
// it does nothing until the imbalance is large.
#include <algorithm>

#include "kvroute/strategy.hpp"

namespace {

struct CacheAware {
  double cache_threshold = 0.3;
  std::int64_t balance_abs_threshold = 64;
  double balance_rel_threshold = 1.5;
  kvr::PerWorker<std::uint64_t> sent;  // Uncached tokens.
  std::uint64_t least_sent = 0;        // A newcomer starts here, or it would get every new prompt until it caught up.

  void parameters(kvr::Parameters& p) {
    p.number("cache_threshold", cache_threshold, 0, 1, "The cached share of a prompt above which it follows the cache");
    p.integer("balance_abs_threshold", balance_abs_threshold, 0, 1e9, "Out of balance is this many more in flight");
    p.number("balance_rel_threshold", balance_rel_threshold, 1, 1e6, "And this many times as many");
  }
  void node_joined(std::uint32_t kind, const kvr_node& node) { sent.joined(kind, node, least_sent); }

  kvr::Decision select(const kvr::Context& context) const {
    if (context.worker_count() == 0) return kvr::place(KVR_NONE);
    const auto [least, most] = std::ranges::minmax(context.workers(), {}, &kvr_worker::inflight);
    if (most->inflight - least->inflight > balance_abs_threshold &&
        most->inflight > balance_rel_threshold * least->inflight) {
      return kvr::place(context.lowest([&](std::uint32_t i) { return context.worker(i).inflight; }));
    }
    const std::uint32_t warmest = context.lowest([&](std::uint32_t i) { return context.uncached_tokens(i); });
    if (context.prefix().cached_tokens[warmest] > cache_threshold * context.request().prompt_tokens)
      return kvr::place(warmest);
    return kvr::place(context.lowest([&](std::uint32_t i) { return sent[context.worker(i)]; }));
  }

  void placed(const kvr::Context& context, const kvr_placement& placement) {
    sent[context.worker(placement.worker)] += context.uncached_tokens(placement.worker);
    least_sent = UINT64_MAX;
    for (const kvr_worker* worker : context.workers()) least_sent = std::min(least_sent, sent[*worker]);
  }
};

}  // namespace

KVR_STRATEGY(CacheAware, "cache_aware", "The longest cached prefix unless far out of balance, in the style of SGLang")
