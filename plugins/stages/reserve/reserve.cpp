// Keeps the workers that have a label for some tenants. Others get such a worker only while it is idle, so a tenant
// that it is kept for meets few foreign requests there, and the worker is not wasted.
#include "kvroute/strategy.hpp"

namespace {

struct Reserve {
  std::string label = "tier";
  std::string value = "fast";
  std::vector<std::string> tenants;
  std::int64_t idle_below = 1;

  void parameters(kvr::Parameters& p) {
    p.text("label", label, "The label that marks a reserved worker");
    p.text("value", value, "Its value there");
    p.list("tenants", tenants, "Whom those workers are kept for");
    p.integer("idle_below", idle_below, 0, 1e6, "Others get one while it has fewer requests in flight; 0 is never");
  }

  void filter(const kvr::Context& context, kvr_filtering& filtering) const {
    const std::span<const kvr_str> values = context.labels(label);
    if (std::ranges::find(tenants, context.tenant()) != tenants.end()) return;
    for (std::uint32_t i = 0; i < values.size(); ++i) {
      if (context.worker(i).inflight >= idle_below && kvr::equals(values[i], value)) filtering.keep[i] = 0;
    }
  }
};

}  // namespace

KVR_STAGE(Reserve, "reserve", "Keeps labelled workers for some tenants, and lends them to others only when idle")
