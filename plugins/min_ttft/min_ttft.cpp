// In the style of Mooncake's Conductor, without KV transfer: the lowest predicted time to first token. O(workers) per
// pick. Each request looks after itself alone, so under load it recomputes prefixes that it should have waited for.
#include "kvroute/strategy.hpp"

namespace {

struct MinTtft {
  double queue_weight = 1;

  void parameters(kvr::Parameters& p) {
    p.number("queue_weight", queue_weight, 0, 1e6, "Time spent waiting, against time spent on this prefill");
  }

  kvr::Decision select(const kvr::Context& context) const {
    const double* prefill_s = context.prefix().prefill_s;
    return kvr::place(
        context.lowest([&](std::uint32_t i) { return queue_weight * context.worker(i).queued_s + prefill_s[i]; }));
  }
};

}  // namespace

KVR_STRATEGY(MinTtft, "min_ttft", "The lowest predicted time to first token, in the style of Mooncake")
