/* A stage as its author would have built it at this release. It is never edited.
 * It keeps the workers that have every one of some labels, and of those it prefers the shortest id. */
#define KVR_NEEDS_MINOR 1u

#include <kvroute/strategy.h>
#include <stdlib.h>

typedef struct state {
  const kvr_host* host;
  size_t size;
  char names[];
} state;

static kvr_status create(const kvr_config* config, const kvr_host* host, const kvr_writer* error, void** self) {
  state* made = malloc(sizeof *made + config->texts[0].size);
  (void)error;
  if (made == NULL) return KVR_ERROR;
  made->host = host;
  made->size = config->texts[0].size;
  memcpy(made->names, config->texts[0].data, made->size);
  *self = made;
  return KVR_OK;
}

static kvr_status filter(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_filtering* filtering) {
  const state* own = self;
  for (size_t start = 0, end = 0; end < own->size && filtering->leg == KVR_LEG_REPLY; ++end) {
    if (own->names[end] != '\n') continue;
    const kvr_str* values = own->host->labels(context, (kvr_str){own->names + start, end - start});
    for (uint32_t i = 0; i < candidates->worker_count; ++i) filtering->keep[i] &= values[i].data != NULL;
    start = end + 1;
  }
  filtering->if_none = KVR_REJECT;
  return KVR_OK;
}

static kvr_status score(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_scoring* scoring) {
  (void)self, (void)context;
  for (uint32_t i = 0; i < candidates->worker_count; ++i)
    scoring->delay_s[i] = (double)candidates->workers[i]->node.id.size;
  return KVR_OK;
}

const kvr_strategy* kvr_strategy_entry(uint32_t host_major, uint32_t host_minor) {
  static const kvr_param labels = {sizeof labels, KVR_PARAM_LIST, "labels", "That a worker must have", 0, 0, 0, NULL};
  static const kvr_param* const params[] = {&labels};
  static const kvr_strategy table = {KVR_STRATEGY_HEAD("released", "Labelled workers with short ids"),
                                     .params = params,
                                     .param_count = 1,
                                     .create = create,
                                     .destroy = free,
                                     .filter = filter,
                                     .score = score};
  return host_major == KVR_ABI_MAJOR && host_minor >= 1 ? &table : NULL;
}
