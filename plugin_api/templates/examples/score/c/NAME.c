/* Spares the workers that have the label tier: fast, unless they would be much quicker than the others. */
#define KVR_NEEDS_MINOR 1u

#include <stdlib.h>

#include "kvroute/strategy.h"

typedef struct {
  const kvr_host* host;
  double delay_s;
} Policy;

static kvr_status create(const kvr_config* config, const kvr_host* host, const kvr_writer* error, void** self) {
  Policy* policy = *self = malloc(sizeof *policy);
  (void)error;
  if (policy == NULL) return KVR_ERROR;
  *policy = (Policy){host, config->numbers[0]}; /* In the order of `params`, checked by the host. */
  return KVR_OK;
}

/* Gives the seconds that are added to the delay which the strategy expects on each worker. */
static kvr_status score(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_scoring* scoring) {
  const Policy* policy = self;
  const kvr_str* tiers = policy->host->labels(context, kvr_text("tier"));
  for (uint32_t i = 0; i < candidates->worker_count; ++i) {
    if (kvr_equals(tiers[i], "fast")) scoring->delay_s[i] = policy->delay_s;
  }
  return KVR_OK;
}

const kvr_strategy* kvr_strategy_entry(uint32_t host_major, uint32_t host_minor) {
  static const kvr_param delay = {sizeof delay, KVR_PARAM_NUMBER, "delay_s", "What a fast worker costs", 0.2, 0, 3600,
                                  NULL};
  static const kvr_param* const params[] = {&delay};
  static const kvr_strategy table = {KVR_STRATEGY_HEAD("%NAME%", "Spares the fast workers"),
                                     .params = params,
                                     .param_count = 1,
                                     .create = create,
                                     .destroy = free,
                                     .score = score};
  (void)host_major, (void)host_minor;
  return &table;
}
