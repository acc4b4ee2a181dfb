// Spares the workers that have the label tier: fast, unless they would be much quicker than the others.
#include "kvroute/strategy.hpp"

struct Policy {
  double delay_s = 0.2;

  // A member's first value is its default. The host checks the range.
  void parameters(kvr::Parameters& p) { p.number("delay_s", delay_s, 0, 3600, "What a fast worker costs"); }

  // The seconds that are added to the delay which the strategy expects on this worker.
  double score(const kvr::Context& context, std::uint32_t worker) const {
    return context.label(worker, "tier") == "fast" ? delay_s : 0;
  }
};

KVR_STAGE(Policy, "%NAME%", "Spares the fast workers")
