// Only the tenant gold may use the workers that have the label tier: fast.
#include "kvroute/strategy.hpp"

struct Policy {
  // Whether this request may use this worker. If it may use none, it waits.
  static bool filter(const kvr::Context& context, std::uint32_t worker) {
    return context.label(worker, "tier") != "fast" || context.tenant() == "gold";
  }
};

KVR_STAGE(Policy, "%NAME%", "Keeps the fast workers for the tenant gold")
