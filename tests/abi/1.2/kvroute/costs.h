/* An extension of the host: what a reply will cost. Ask `kvr_host.extension` for it by its name. */
#ifndef KVROUTE_COSTS_H
#define KVROUTE_COSTS_H

#include "strategy.h"

#define KVR_EXT_COSTS "kvroute.costs"

#define KVR_CONFIDENCE_ASSUMED 0u
#define KVR_CONFIDENCE_STATED 1u    /* By the config. */
#define KVR_CONFIDENCE_BORNE_OUT 2u /* By the worker's replies, or by those of workers like it. */

/* A step takes `step_s`, plus the cost of each prompt token that it computes and of each reply that it writes. */
typedef struct kvr_curve {
  uint32_t struct_size;
  uint32_t confidence;
  double step_s;
  double token_s;     /* For each prompt token. */
  double attention_s; /* For each pair of a prompt token and an earlier one. */
  double decode_s;    /* For each reply. */
  double context_s;   /* For each token behind a reply. */
  double lag_s;       /* Once for each request, outside the steps. It holds up no other request. */
  /* Of its recent time, the share that it was given prefills for. It may be above 1. */
  double prefill_share;
  double kv_bytes_per_token; /* As its profile states, or else 128 KiB. */
} kvr_curve;

typedef struct kvr_costs {
  uint32_t struct_size;
  uint32_t reserved;
  /* NULL if `worker` is not a candidate. It lasts until the next call of this function. */
  const kvr_curve* (*curve)(kvr_context* context, uint32_t worker);
  /* The expected length of this request's reply, by its tenant, model and API. It is at most its `max_tokens`. */
  double (*reply_tokens)(kvr_context* context);
} kvr_costs;

#endif /* KVROUTE_COSTS_H */
