/* Only the tenant gold may use the workers that have the label tier: fast. */
#define KVR_NEEDS_MINOR 1u

#include "kvroute/strategy.h"

/* It has no state, so the host's table is all that it keeps. */
static kvr_status create(const kvr_config* config, const kvr_host* host, const kvr_writer* error, void** self) {
  (void)config, (void)error;
  *self = (void*)host;
  return KVR_OK;
}

static void destroy(void* self) { (void)self; }

/* If it leaves no worker, the request waits. */
static kvr_status filter(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_filtering* filtering) {
  const kvr_host* host = self;
  const kvr_str* tiers = host->labels(context, kvr_text("tier"));
  if (kvr_equals(host->request(context)->tenant, "gold")) return KVR_OK;
  for (uint32_t i = 0; i < candidates->worker_count; ++i) filtering->keep[i] = !kvr_equals(tiers[i], "fast");
  return KVR_OK;
}

const kvr_strategy* kvr_strategy_entry(uint32_t host_major, uint32_t host_minor) {
  static const kvr_strategy table = {KVR_STRATEGY_HEAD("%NAME%", "Keeps the fast workers for the tenant gold"),
                                     .create = create, .destroy = destroy, .filter = filter};
  (void)host_major, (void)host_minor;
  return &table;
}
