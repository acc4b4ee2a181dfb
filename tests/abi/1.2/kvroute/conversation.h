/* An extension of the host: what a request's messages show. Ask `kvr_host.extension` for it by its name. */
#ifndef KVROUTE_CONVERSATION_H
#define KVROUTE_CONVERSATION_H

#include "strategy.h"

#define KVR_EXT_CONVERSATION "kvroute.conversation"

typedef struct kvr_conversation {
  uint32_t struct_size;
  uint32_t reserved;
  /* 1 if a message of the prompt is the assistant's, as in every turn but the first. 0 for a prompt of plain text. */
  uint32_t (*has_reply)(kvr_context* context);
} kvr_conversation;

#endif /* KVROUTE_CONVERSATION_H */
