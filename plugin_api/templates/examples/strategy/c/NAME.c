/* Sends each request to the worker with the least to do before its first token: the prompt tokens that are queued
 * there, those of this prompt that its cache lacks, and a price for each request in flight. */
#include <stdlib.h>

#include "kvroute/strategy.h"

typedef struct {
  const kvr_host* host;
  double inflight_tokens;
} Policy;

static kvr_status create(const kvr_config* config, const kvr_host* host, const kvr_writer* error, void** self) {
  Policy* policy = *self = malloc(sizeof *policy);
  (void)error;
  if (policy == NULL) return KVR_ERROR;
  *policy = (Policy){host, config->numbers[0]}; /* In the order of `params`, checked by the host. */
  return KVR_OK;
}

/* Proposes. It may be asked about one request several times, so it changes nothing. */
static kvr_status choose(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_decision* decision) {
  const Policy* policy = self;
  const uint32_t tokens = policy->host->request(context)->prompt_tokens;
  const uint32_t* cached = policy->host->prefix(context)->cached_tokens;
  double best = 0;
  for (uint32_t i = 0; i < candidates->worker_count; ++i) {
    const kvr_worker* worker = candidates->workers[i];
    const double cost = worker->queued_tokens + (tokens - cached[i]) + policy->inflight_tokens * worker->inflight;
    if (i == 0 || cost < best) best = cost, decision->worker = i;
  }
  decision->action = candidates->worker_count == 0 ? KVR_REJECT : KVR_PLACE;
  return KVR_OK;
}

const kvr_strategy* kvr_strategy_entry(uint32_t host_major, uint32_t host_minor) {
  static const kvr_param price = {
      sizeof price, KVR_PARAM_NUMBER, "inflight_tokens", "What a request in flight costs", 100, 0, 1e6, NULL};
  static const kvr_param* const params[] = {&price};
  static const kvr_strategy table = {KVR_STRATEGY_HEAD("%NAME%", "The least work ahead of the first token"),
                                     .params = params,
                                     .param_count = 1,
                                     .create = create,
                                     .destroy = free,
                                     .select = choose};
  (void)host_major, (void)host_minor;
  return &table;
}
