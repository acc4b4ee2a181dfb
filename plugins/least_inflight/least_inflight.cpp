// The worker with the fewest requests in flight; ties take turns. O(workers) per pick.
// It balances well and ignores caches, so it loses wherever requests share long prefixes.
#include "kvroute/strategy.hpp"

namespace {

struct LeastInflight {
  static kvr::Decision select(const kvr::Context& context) {
    return kvr::place(context.best([&](std::uint32_t i) { return context.worker(i).inflight; }));
  }
};

}  // namespace

KVR_STRATEGY(LeastInflight, "least_inflight", "The worker with the fewest requests in flight")
