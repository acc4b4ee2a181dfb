// Any worker, with equal chance. O(1) per pick. It is the baseline that knows nothing.
#include "kvroute/strategy.hpp"

namespace {

struct Random {
  static kvr::Decision select(const kvr::Context& context) {
    const std::uint32_t count = context.worker_count();
    return kvr::place(count == 0 ? KVR_NONE : static_cast<std::uint32_t>(context.random() % count));
  }
};

}  // namespace

KVR_STRATEGY(Random, "random", "Any worker, with equal chance")
