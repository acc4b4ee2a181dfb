/* A plugin as its author would have built it at this release. It uses every call, and is never edited. */
#include <kvroute/strategy.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct state {
  const kvr_host* host;
  double weight;
  int nodes, placed, done;
} state;

static kvr_status create(const kvr_config* config, const kvr_host* host, const kvr_writer* error, void** self) {
  state* made = calloc(1, sizeof *made);
  (void)error;
  if (made == NULL) return KVR_ERROR;
  made->host = host;
  made->weight = config->numbers[0];
  *self = made;
  return KVR_OK;
}

static kvr_status choose(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_decision* decision) {
  const state* own = self;
  const kvr_prefix* prefix = own->host->prefix(context);
  double best = 0;
  decision->action = candidates->worker_count == 0 ? KVR_REJECT : KVR_PLACE;
  for (uint32_t i = 0; i < candidates->worker_count; ++i) {
    const double cost = own->weight * prefix->work_s[i] + candidates->workers[i]->backlog_s;
    if (i != 0 && cost >= best) continue;
    best = cost;
    decision->worker = i;
  }
  decision->word = own->host->request(context)->prompt_tokens;
  return KVR_OK;
}

static void placed(void* self, const kvr_candidates* candidates, kvr_context* context, const kvr_placement* placement) {
  state* own = self;
  (void)candidates;
  own->placed += placement->word == own->host->request(context)->prompt_tokens;
}

static void first_token(void* self, const kvr_progress* progress) { (void)self, (void)progress; }
static void done(void* self, const kvr_progress* progress) {
  ((state*)self)->done += progress->outcome == KVR_OUTCOME_OK;
}
static void joined(void* self, uint32_t kind, const kvr_node* node) { (void)kind, (void)node, ++((state*)self)->nodes; }
static void left(void* self, uint32_t kind, const kvr_node* node) { (void)kind, (void)node, --((state*)self)->nodes; }

static void debug_json(void* self, const kvr_writer* out) {
  const state* own = self;
  char text[128];
  const int size = snprintf(text, sizeof text, "{\"weight\":%g,\"nodes\":%d,\"placed\":%d,\"done\":%d}", own->weight,
                            own->nodes, own->placed, own->done);
  out->write(out->sink, (kvr_str){text, (size_t)size});
}

const kvr_strategy* kvr_strategy_entry(uint32_t host_major, uint32_t host_minor) {
  static const kvr_param weight = {sizeof weight, KVR_PARAM_NUMBER, "weight", "Of work against backlog", 1, 0, 10,
                                   NULL};
  static const kvr_param* const params[] = {&weight};
  static const kvr_strategy table = {KVR_STRATEGY_HEAD("released", "The least work and backlog"),
                                     .params = params,
                                     .param_count = 1,
                                     .create = create,
                                     .destroy = free,
                                     .select = choose,
                                     .placed = placed,
                                     .first_token = first_token,
                                     .done = done,
                                     .node_joined = joined,
                                     .node_left = left,
                                     .debug_json = debug_json};
  (void)host_minor;
  return host_major == KVR_ABI_MAJOR ? &table : NULL;
}
