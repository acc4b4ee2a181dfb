// The fewest in flight among a few distinct workers drawn at random (Mitzenmacher's power of two choices). O(choices²)
// per pick. It balances without a global view, which matters with several routers, and it ignores caches.
#include <algorithm>

#include "kvroute/strategy.hpp"

namespace {

struct PowerOfTwo {
  std::int64_t choices = 2;
  std::vector<std::uint32_t> drawn;  // Scratch, in order.

  void parameters(kvr::Parameters& p) { p.integer("choices", choices, 1, 64, "Workers to draw"); }

  kvr::Decision select(const kvr::Context& context) {
    std::uint32_t best = KVR_NONE;
    drawn.clear();
    while (std::ssize(drawn) < std::min<std::int64_t>(choices, context.worker_count())) {
      // The n-th of those not yet drawn.
      auto pick = static_cast<std::uint32_t>(context.random() % (context.worker_count() - drawn.size()));
      for (const std::uint32_t taken : drawn) pick += pick >= taken ? 1 : 0;
      drawn.insert(std::ranges::lower_bound(drawn, pick), pick);
      if (best == KVR_NONE || context.worker(pick).inflight < context.worker(best).inflight) best = pick;
    }
    return kvr::place(best);
  }
};

}  // namespace

KVR_STRATEGY(PowerOfTwo, "power_of_two", "The less busy of two random workers")
