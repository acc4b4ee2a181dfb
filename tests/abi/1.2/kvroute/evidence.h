/* An extension of the host: what measurements have borne out. Ask `kvr_host.extension` for it by its name. */
#ifndef KVROUTE_EVIDENCE_H
#define KVROUTE_EVIDENCE_H

#include "strategy.h"

#define KVR_EXT_EVIDENCE "kvroute.evidence"

typedef struct kvr_evidence {
  uint32_t struct_size;
  uint32_t reserved;
  /* 1 while conversations with the request's model are seen to be computed again when they come back. The size of a
   * cache may be a guess, so make no request wait for room without this. */
  uint32_t (*evictions_hurt)(kvr_context* context);
  /* The requests in flight beyond which that model's workers are seen to get no more done, while the further ones wait
   * their turn; 0 if none is known. */
  uint32_t (*saturated_at)(kvr_context* context);
} kvr_evidence;

#endif /* KVROUTE_EVIDENCE_H */
