// In the style of Dynamo's KV router: the tokens that a worker would have to prefill, plus those that it holds for
// decoding. O(workers) per pick. It loses where held tokens outweigh a hit that would save more time.
#include "kvroute/strategy.hpp"

namespace {

struct KvCost {
  double overlap_weight = 1;

  void parameters(kvr::Parameters& p) {
    p.number("overlap_weight", overlap_weight, 0, 1e6, "A token to prefill, against one that is held");
  }

  kvr::Decision select(const kvr::Context& context) const {
    return kvr::place(context.lowest([&](std::uint32_t i) {
      const kvr_worker& worker = context.worker(i);
      return overlap_weight * static_cast<double>(worker.queued_tokens + context.uncached_tokens(i)) +
             static_cast<double>(worker.active_tokens);
    }));
  }
};

}  // namespace

KVR_STRATEGY(KvCost, "kv_cost", "Tokens to prefill plus tokens held, in the style of Dynamo")
