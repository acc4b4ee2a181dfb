/* A plugin that makes other plugins out of scripts. Since 1.2. For NAME.lua, the host loads
 * lib/kvroute/interpreters/lua.so, and from then on treats the descriptor that it gets like any other. */
#ifndef KVROUTE_INTERPRETER_H
#define KVROUTE_INTERPRETER_H

#include "strategy.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Both calls may come from any thread, also at once. */
typedef struct kvr_interpreter {
  uint32_t struct_size;
  uint32_t reserved;
  /* The script's descriptor, or null with the reason in `error`. Both texts expire on return. Its `create` finds it
   * again in `kvr_config.descriptor`. */
  const kvr_strategy* (*open)(kvr_str file_name, kvr_str source, const kvr_writer* error);
  /* Frees a descriptor, after the last `destroy`. */
  void (*close)(const kvr_strategy* descriptor);
} kvr_interpreter;

/* In place of kvr_strategy_entry, and with the same arguments. */
KVR_EXPORT const kvr_interpreter* kvr_interpreter_entry(uint32_t host_major, uint32_t host_minor);
typedef const kvr_interpreter* kvr_interpreter_entry_fn(uint32_t host_major, uint32_t host_minor);

#ifdef __cplusplus
}
#endif

#endif /* KVROUTE_INTERPRETER_H */
