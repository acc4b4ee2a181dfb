/* The C ABI between kvroute and a plugin, which is a routing strategy or a stage that runs before one. C99;
 * a plugin links to nothing of kvroute's.
 *
 * Versions: A struct that opens with `struct_size` grows only at its end, in groups marked "since". A plugin states
 * the oldest minor version that it needs, and the host loads it if it has that one and the same major version. Check
 * the size before you read a field that is newer than the version that you state. The host ignores what you write to
 * one.
 *
 * Threads: Calls on one instance may come from any thread but never overlap, so a strategy needs no locks. They must
 * not block: every request waits behind them. Call the host only from inside such a call.
 *
 * Ownership: Whatever the host passes or returns is the host's and expires when the current call returns, except
 * `kvr_host`, which lasts until `destroy`. Copy what you keep.
 *
 * Trust: A plugin is native code in the router's process. The host survives errors and wrong answers, but not a crash
 * or an endless loop, for which it names the plugin and the call. No exception or longjmp may leave a call.
 */
#ifndef KVROUTE_STRATEGY_H
#define KVROUTE_STRATEGY_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KVR_ABI_MAJOR 1u
#define KVR_ABI_MINOR 2u
/* What KVR_STRATEGY_HEAD and KVR_STRATEGY state. Define it before this header if you need more than 1.0. */
#ifndef KVR_NEEDS_MINOR
#define KVR_NEEDS_MINOR 0u
#endif

#define KVR_EXPORT __attribute__((visibility("default")))

/* In place of a candidate's index: none, or the host's choice. */
#define KVR_NONE UINT32_MAX

typedef int32_t kvr_status;
#define KVR_OK 0
#define KVR_ERROR 1

/* Bytes with a length; not NUL-terminated. `data` is null where the answer is unknown. */
typedef struct kvr_str {
  const char* data;
  size_t size;
} kvr_str;

/* For C strings. An unknown text equals none. */
static inline kvr_str kvr_text(const char* text) {
  const kvr_str made = {text, strlen(text)};
  return made;
}
static inline int kvr_equals(kvr_str text, const char* other) {
  return text.data && text.size == strlen(other) && memcmp(text.data, other, text.size) == 0;
}

/* Takes text from the plugin. The host copies it; several writes are joined. */
typedef struct kvr_writer {
  void* sink;
  void (*write)(void* sink, kvr_str text);
} kvr_writer;

/* ---- Candidates ---- */

/* Slots are small and dense, so they can index an array of per-node state. Workers and KDNs are numbered apart. A
 * slot is reused after its node has left, with a higher generation. */
typedef struct kvr_node {
  uint32_t slot;
  uint32_t generation;
  kvr_str id;
} kvr_node;

#define KVR_NODE_WORKER 0u
#define KVR_NODE_KDN 1u

/* What a worker is for. Since 1.1. */
#define KVR_ROLE_BOTH 0u
#define KVR_ROLE_PREFILL 1u     /* It is a candidate only when no other worker is left. */
#define KVR_ROLE_DECODE 2u      /* It can compute a prompt too, but the operator would rather it did not. */
#define KVR_ROLE_DECODE_ONLY 3u /* Its engine takes no request that is not split. */

typedef struct kvr_worker {
  uint32_t struct_size;
  uint32_t inflight; /* The larger of what it last reported and what the host has booked. */
  kvr_node node;
  uint32_t capacity; /* Requests that it runs at once. 0 only for a CacheRoute Proxy that states none. */
  uint32_t loads_kv; /* 1 if it can be asked to load stored KV. */
  double qps_1m;     /* As reported, else 0. */
  double gpu_util;   /* As reported, else 0. */
  /* The host's own view, booked as it places requests. A reply that is not streamed shows no first token, so it stops
   * waiting on an estimate. */
  uint32_t waiting;       /* Requests that have not given their first token. */
  uint32_t active_blocks; /* Distinct prompt blocks that the requests in flight hold. */
  uint64_t active_tokens; /* Their tokens. */
  uint64_t cache_tokens;  /* The size of its prefix cache, with its host tier. */
  uint64_t queued_tokens; /* The uncached prompt tokens of the waiting requests. */
  double queued_s;        /* Their predicted prefill time. */
  double backlog_s;       /* What is probably left of that. */
  /* The part of both that is sure to delay another prompt, so hold a request back for no other. It is that of streams,
   * whose first tokens are seen, and it is 0 unless the worker is measured or stated to queue behind so many. */
  uint64_t firm_tokens;
  double firm_s;
  double overdue_s; /* How long its oldest stream has waited beyond the prediction. */

  /* Traffic from elsewhere, by the engine's own metrics while they are fresh. `inflight` includes it. */
  uint64_t foreign_tokens;  /* Of its KV cache. */
  uint32_t foreign_waiting; /* Requests in its queue. */

  uint32_t chunk_tokens; /* Prompt tokens that it takes in one step. */
  double slowness;       /* Its cost of a prompt token, over that of the default model. */
  double step_s; /* The predicted length of a step with no prefill, which is the time per token of all that it runs. */

  /* Since 1.1. */
  double idle_step_s;   /* The part of `step_s` that a step takes however little it runs. */
  uint32_t batch_limit; /* Requests beyond this many wait in its engine, as configured or as seen; 0 if unknown. */
  uint32_t role;
  double added_s; /* The delay that the pool's scorers have given it for this request; see KVR_FLAG_ADDS_DELAY. */
} kvr_worker;

/* A server of knowledge text and its precomputed KV cache. The load is as reported, else 0. */
typedef struct kvr_kdn {
  uint32_t struct_size;
  uint32_t overloaded; /* 1 if it says so itself. */
  kvr_node node;
  int64_t items;
  int64_t pending_transfers;
  int64_t active_transfers;
  double qps_1m;
  double network_queue_ms;
} kvr_kdn;

/* The nodes that may serve one request, in the order in which they joined. Either list can be empty. Decisions and
 * per-candidate answers use indexes into these lists. */
typedef struct kvr_candidates {
  uint32_t struct_size;
  uint32_t worker_count;
  uint32_t kdn_count;
  uint32_t reserved;
  const kvr_worker* const* workers;
  const kvr_kdn* const* kdns;
  uint64_t placements; /* Requests placed so far; a fair place to start when breaking ties. */
} kvr_candidates;

/* ---- The request context ---- */

/* One request, opaque. Ask about it through `kvr_host`. */
typedef struct kvr_context kvr_context;

typedef struct kvr_request {
  uint32_t struct_size;
  uint32_t streamed;
  uint32_t attempt;    /* 0, then one more for each worker that has failed this request. */
  uint32_t max_tokens; /* 0 if unknown. */
  kvr_str model;       /* Without the adapter. */
  kvr_str adapter;
  uint32_t wants_kv;      /* 0 if the client asked for its knowledge as text. */
  uint32_t prompt_tokens; /* Knowledge included. An estimate unless the prompt is token ids; at least 1. */
  kvr_str session;
  double waited_s;        /* In the host's queue. */
  double tokens_per_unit; /* Turns a length of knowledge into tokens. */
  kvr_str tenant;
  int32_t priority; /* The client's; 0 unless it gave one. The host offers deferred requests with a lower one first. */
  uint32_t reserved;

  /* Since 1.1. */
  double first_try_s; /* How long ago its client first sent it, if it has waited for room before; else `waited_s`. */
  uint32_t is_behind; /* 1 if the first that waits for room has a lower priority value, or the same and came earlier. */
  uint32_t waits_for_room;     /* 1 if it does so now. */
  uint32_t long_conversations; /* 1 while nearly all that its pool caches is wanted again, as with coding agents. */
  uint32_t reserved2;
} kvr_request;

/* The prompt as a chain of opaque hashes: two prompts have a block in common only if they agree up to its end. */
typedef struct kvr_blocks {
  uint32_t struct_size;
  uint32_t count;
  const uint64_t* hashes;
  uint32_t block_tokens;
  uint32_t reserved;
} kvr_blocks;

/* What this prompt would cost on each worker. Each array has one entry per candidate worker. */
typedef struct kvr_prefix {
  uint32_t struct_size;
  uint32_t reserved;
  const uint32_t* cached_tokens;  /* Leading tokens that it probably holds; fewer than `prompt_tokens`. */
  const double* work_s;           /* To compute the rest. */
  const double* prefill_s;        /* The same, with its share of the steps that it would run in. */
  const int8_t* adapter_resident; /* 1 or 0; -1 if unknown, or if the request names no adapter. */
  const uint32_t* sharers;        /* Requests in flight there whose prompts begin with all of those cached tokens. */

  /* Since 1.1. */
  const uint32_t* host_tokens;    /* Of the cached ones, those in host memory. The times include their loading. */
  const uint32_t* storage_tokens; /* Likewise, those in storage. */
  const uint8_t* is_exact;        /* 1 if the worker's own events bear the hit out, and 0 if it is inferred. */
} kvr_prefix;

/* How a reply ended. Since 1.1. */
#define KVR_ENDING_OTHER 0u /* Or unknown. */
#define KVR_ENDING_TOOL_CALL 1u

/* Cached tokens that were last used together. */
typedef struct kvr_victim {
  uint32_t tokens;
  uint32_t ending; /* Of the last reply that used them. */
  double idle_s;   /* Since then; infinite if that was before the router started. */
} kvr_victim;

/* What one worker would probably evict for this prompt. Since 1.1. */
typedef struct kvr_eviction {
  uint32_t struct_size;
  uint32_t count;
  const kvr_victim* victims; /* The longest idle first. Where they are many, the last stands for the rest. */
  uint64_t short_tokens;     /* What it could not make room for, since its requests in flight hold the GPU's cache. */
} kvr_eviction;

/* The knowledge that the request names, in its order, repeats included. Each array has `count` entries. */
typedef struct kvr_knowledge {
  uint32_t struct_size;
  uint32_t count;
  const kvr_str* ids;      /* Trimmed and lower-cased. */
  const uint64_t* keys;    /* A hash of each id, the same in every run. */
  const uint32_t* lengths; /* In code points, from the first KDN that has the item; 0 if none has. */
} kvr_knowledge;

/* How much of that knowledge each KDN has. Each array has one entry per candidate KDN. */
typedef struct kvr_coverage {
  uint32_t struct_size;
  uint32_t reserved;
  const uint32_t* missing;     /* Ids that it lacks. */
  const uint64_t* text_length; /* Code points that it has. */
  const uint64_t* kv_length;   /* Of those, the ones with stored KV. */
} kvr_coverage;

/* Whether a worker can read KV that was made elsewhere. The host enforces this, whatever a strategy chooses: where
 * the gate denies reuse, the request is served with its knowledge as text. */
#define KVR_GATE_COMPATIBLE 0u
#define KVR_GATE_UNKNOWN 1u /* Allowed or denied, as the operator says. */
#define KVR_GATE_INCOMPATIBLE 2u

/* One KDN, paired with each worker. Each array has one entry per candidate worker. */
typedef struct kvr_pairs {
  uint32_t struct_size;
  uint32_t reserved;
  const double* bandwidth_mbps; /* NaN if unknown. */
  const double* latency_ms;     /* NaN if unknown. */
  const uint8_t* verdict;    /* The worst over the KV that this request could load; with none, that of the two nodes. */
  const uint64_t* kv_length; /* Code points of the request's knowledge whose KV the gate lets this worker use. */
} kvr_pairs;

/* The ways in which KV moves from one worker, the source, to another. Since 1.1, as are the next two structs. */
#define KVR_TRANSFER_SPLIT 0u /* The source computes the prompt, and the candidate writes the reply. */
#define KVR_TRANSFER_PULL 1u  /* The candidate fetches a prefix that the source has cached. */

/* The workers that could give KV for this request: the candidates that have a connector, prefill workers, and those
 * that drain. Each array has `count` entries, and means what it does in kvr_prefix. */
typedef struct kvr_sources {
  uint32_t struct_size;
  uint32_t count;
  const kvr_worker* const* workers;
  const uint32_t* cached_tokens;
  const double* work_s;
  const double* prefill_s;
  const uint8_t* can_prefill; /* 1 if a split may use it. */
} kvr_sources;

/* What one transfer would do for one candidate. */
typedef struct kvr_transfer {
  uint32_t struct_size;
  uint32_t allowed; /* By the gate. The host serves the request whole if a strategy chooses one that is not. */
  uint32_t verdict; /* A KVR_GATE_ value. */
  uint32_t tokens;  /* That the candidate gains. */
  double wait_s;    /* For earlier transfers. */
  double seconds;   /* On the link, at its learned speed. */
  double work_s;    /* What is then left for the candidate to compute, as is the next. */
  double prefill_s;
} kvr_transfer;

#define KVR_LOG_DEBUG 0u
#define KVR_LOG_INFO 1u
#define KVR_LOG_WARN 2u
/* Since 1.2, and a warning before. The present call has failed for this reason. The host counts a fault, and shows the
 * reason to operators. A call that returns a status says by that whether its answer stands. */
#define KVR_LOG_FAULT 3u

/* The host's services. Take time and randomness from here, and a simulated run can be repeated exactly. */
typedef struct kvr_host kvr_host;
struct kvr_host {
  uint32_t struct_size;
  uint32_t abi_minor;
  void* host_data; /* The host's own. */

  double (*now_s)(const kvr_host* host); /* Monotonic, from an arbitrary start. */
  uint64_t (*random)(const kvr_host* host);
  void (*log)(const kvr_host* host, uint32_t level, kvr_str message);

  /* Questions about a request. Each answer is computed when first asked for, for all candidates at once. Null, or a
   * string with null data, means unknown or out of range. */
  const kvr_request* (*request)(kvr_context* context);
  kvr_str (*header)(kvr_context* context, kvr_str name); /* Credentials are never given. */
  kvr_str (*label)(kvr_context* context, uint32_t worker, kvr_str name);
  const kvr_knowledge* (*knowledge)(kvr_context* context);
  const kvr_coverage* (*coverage)(kvr_context* context);
  const kvr_pairs* (*pairs)(kvr_context* context, uint32_t kdn);
  const kvr_blocks* (*blocks)(kvr_context* context);
  const kvr_prefix* (*prefix)(kvr_context* context);

  /* Since 1.1. The answer of `eviction` lasts until its next call. */
  const kvr_eviction* (*eviction)(kvr_context* context, uint32_t worker);
  /* The chance that a conversation goes on within `within_s`, which may be infinite, if its last reply ended in this
   * way `idle_s` ago. It is learned from the pool's recent pauses. KVR_NONE stands for any ending. */
  double (*return_chance)(kvr_context* context, uint32_t ending, double idle_s, double within_s);
  const kvr_sources* (*sources)(kvr_context* context);
  /* `kind` is a KVR_TRANSFER_ value. Null if the two cannot do that, or it would gain nothing. The answer lasts until
   * the next call. */
  const kvr_transfer* (*transfer)(kvr_context* context, uint32_t kind, uint32_t source, uint32_t worker);
  /* One entry per candidate worker, all NaN at first, for `select` to write its scores into. The lowest is the best, in
   * any unit. They decide nothing: operators see them at /v1/explain and in the history of requests. */
  double* (*scores)(kvr_context* context);
  /* As `label`, with one entry per candidate worker. */
  const kvr_str* (*labels)(kvr_context* context, kvr_str name);

  /* Since 1.2. Further questions come in extensions, each with a header of its own that gives its name and its table.
   * Null if the host does not have that one. A table lasts until `destroy`. */
  const void* (*extension)(kvr_str name);
};

/* ---- Decisions and events ---- */

#define KVR_PLACE 0u
#define KVR_REJECT 1u /* The client gets 503. */

/* Wait in the host's queue for `worker`. When a booking is released or a node changes, the first requests of
 * the queue and the first that wait for that worker are offered again, and each sees those offered before it as if
 * they were booked. After the operator's longest wait a request goes to `worker` all the same. If the queue is full,
 * the client gets 429. */
#define KVR_DEFER 2u

/* Since 1.1. Wait until the strategy places the request; it is never forced onto a worker. Such requests stand in a
 * line for each model, by the client's priority and then the decision's. Only the first is offered again: at each
 * event, and after `retry_s`. It stays there if it is deferred. After the operator's longest wait, the client gets 429.
 * `worker` counts only where the host holds no requests. */
#define KVR_WAIT_FOR_ROOM 3u

#define KVR_AS_TEXT 1u /* Load no stored KV, even where the gate allows it. */
#define KVR_WHOLE 2u   /* Since 1.1. Move no KV between workers, unless the decision names a source. */

/* Arrives as KVR_PLACE, with every index KVR_NONE and the rest 0; set what you decide. */
typedef struct kvr_decision {
  uint32_t struct_size;
  uint32_t action;
  uint32_t worker;
  uint32_t kdn;    /* KVR_NONE leaves it to the host: the best text coverage, then the most usable KV. */
  uint64_t word;   /* Yours; it comes back in this placement's events. */
  double priority; /* Of a deferred request; among those of one client priority, the lowest is offered first. */
  double retry_s;  /* If above 0, the first that wait for `worker` are offered again by then. */
  uint32_t flags;  /* KVR_AS_TEXT and KVR_WHOLE. */
  uint32_t reserved;

  /* Since 1.1. Indexes of sources, for a split or else a pull. With neither, the host chooses the quickest plan for
   * `worker`. A deferred split waits for its prefill worker. */
  uint32_t prefill_worker;
  uint32_t kv_source;
} kvr_decision;

/* What the host did. It can differ from the decision; `word` is 0 if the host chose the worker itself. */
typedef struct kvr_placement {
  uint32_t struct_size;
  uint32_t worker;
  uint32_t kdn; /* KVR_NONE if there is none. */
  uint32_t reserved;
  uint64_t id; /* Unique in this run. */
  uint64_t word;

  /* Since 1.1. As in kvr_decision. */
  uint32_t prefill_worker;
  uint32_t kv_source;
} kvr_placement;

#define KVR_OUTCOME_RUNNING 0u
#define KVR_OUTCOME_OK 1u
#define KVR_OUTCOME_REFUSED 2u   /* The request itself was at fault. */
#define KVR_OUTCOME_FAILED 3u    /* The worker was unreachable, broke off or answered with a server error. */
#define KVR_OUTCOME_CANCELLED 4u /* The client hung up. */

typedef struct kvr_progress {
  uint32_t struct_size;
  uint32_t outcome;
  uint64_t placement_id;
  uint64_t word;
  kvr_node worker;  /* It may have left since; compare the generation. */
  double elapsed_s; /* Since the placement. */
  /* In `done`, as the worker counted them. Each is KVR_NONE if it did not say. */
  uint32_t prompt_tokens;
  uint32_t cached_tokens;
  uint32_t output_tokens;
  uint32_t reserved;

  /* Since 1.1. */
  uint32_t ending; /* In `done`. */
  uint32_t reserved_too;
} kvr_progress;

/* ---- Stages, since 1.1 ---- */

/* A pool's stages run before its strategy is asked: first every filter, in the order of the config, and then every
 * scorer. A stage must state the minor version 1.
 *
 * A stage sees the request and the load as a strategy does, deferred requests included, and nothing that it answers
 * reaches the gate. It is offered what the filters before it have left, so an index holds for one call only, and
 * `added_s` has the delays of the scorers before it. It may be asked about one request many times, also when nothing
 * is then placed, so change state only in `placed`.
 *
 * The stages run once for the workers that could write the reply. One that is ruled out there gives no KV either.
 * They run once more if other workers could give KV for the request. */
#define KVR_LEG_REPLY 0u
#define KVR_LEG_SOURCE 1u /* The candidates are the prefill workers, and those that drain. */

typedef struct kvr_filtering {
  uint32_t struct_size;
  uint32_t leg;
  uint8_t* keep; /* One entry per candidate worker, all 1 at first. Write 0 for those that may not be used. */
  /* What happens if no worker of the pool is left for the reply. With KVR_DEFER, as it arrives, the request is offered
   * again until the operator's longest wait, and then the client gets 429. With KVR_REJECT, the client gets 503.
   * It does not count for KVR_LEG_SOURCE. */
  uint32_t if_none;
  uint32_t reserved;
} kvr_filtering;

typedef struct kvr_scoring {
  uint32_t struct_size;
  uint32_t leg;
  double* delay_s; /* One entry per candidate worker, all 0 at first. Each may be from -1e12 to 1e12. */
} kvr_scoring;

/* ---- Parameters ---- */

#define KVR_PARAM_NUMBER 0u
#define KVR_PARAM_INTEGER 1u
#define KVR_PARAM_FLAG 2u /* 0 or 1; a config may say true and false. */
#define KVR_PARAM_TEXT 3u
#define KVR_PARAM_LIST 4u /* Since 1.1. A list of texts, which arrives as one, with a line feed after each item. */

/* The host checks a config against these, so that a plugin needs no JSON parser. Strings are NUL-terminated. */
typedef struct kvr_param {
  uint32_t struct_size;
  uint32_t type;
  const char* name;
  const char* description;
  double default_number;
  double min; /* Inclusive, as is `max`. Unused for text. */
  double max;
  const char* default_text;
} kvr_param;

typedef struct kvr_config {
  uint32_t struct_size;
  uint32_t reserved;
  kvr_str json;          /* The whole object, as configured. */
  const double* numbers; /* One per declared parameter, checked, with defaults filled in. */
  const kvr_str* texts;  /* Likewise. */

  /* Since 1.2. */
  const struct kvr_strategy* descriptor; /* The one whose `create` this is. */
} kvr_config;

/* ---- The descriptor ---- */

/* The plugin reads `kvr_config.json` itself, so the host lets undeclared keys through. */
#define KVR_FLAG_OPEN_CONFIG 1u
/* In a large pool, the host may offer a few dozen workers in place of all, in any order: those that probably hold the
 * most of the prompt, those that have just got room, the one that the request waits for, and others by turns. A
 * decision then costs the same in a fleet of any size. In any pool, it may leave overfull workers out while requests
 * wait. Set it if the strategy scores workers one by one. */
#define KVR_FLAG_SHORTLIST 2u
/* Since 1.1. The strategy's scores are seconds, and it adds `added_s` to them. Without this flag the host applies the
 * delays: it offers the least delayed workers, and any other whose first token would still come sooner than theirs. */
#define KVR_FLAG_ADDS_DELAY 4u

/* The plugin's; it must stay valid while the plugin is loaded. Optional calls may be null. */
typedef struct kvr_strategy {
  uint32_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  uint32_t flags;
  const char* name;
  const char* description;
  const kvr_param* const* params;
  uint32_t param_count;
  uint32_t reserved;

  /* Required. On KVR_OK, `*self` is the instance, which `destroy` frees. Otherwise write the reason to `error` and
   * free what you made. */
  kvr_status (*create)(const kvr_config* config, const kvr_host* host, const kvr_writer* error, void** self);
  /* Required. Runs after the last `done`. */
  void (*destroy)(void* self);
  /* Required, except in a stage. Proposes. The host may ask about one request several times, or overrule the answer, so
   * move cursors and affinities in `placed`. On an error or an index out of range, the host takes the least in flight.
   */
  kvr_status (*select)(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_decision* decision);

  /* Optional. Commits. The candidates show the load before this request. A pool's shadow is told of every placement,
   * also where it was not asked, with the serving strategy's candidates and a `word` of 0. */
  void (*placed)(void* self, const kvr_candidates* candidates, kvr_context* context, const kvr_placement* placement);
  /* Optional. At most once per placement, for streams only. */
  void (*first_token)(void* self, const kvr_progress* progress);
  /* Optional. Exactly once per placement. */
  void (*done)(void* self, const kvr_progress* progress);
  /* Optional. `kind` is a KVR_NODE_ value. A new instance is told of every node before its first `select`. */
  void (*node_joined)(void* self, uint32_t kind, const kvr_node* node);
  void (*node_left)(void* self, uint32_t kind, const kvr_node* node);
  /* Optional. Writes one JSON value, shown at /debug/strategy. */
  void (*debug_json)(void* self, const kvr_writer* out);

  /* Since 1.1. A stage has one of these, or both. They propose, as `select` does, and a stage gets the optional calls
   * above too, with a `word` of 0. On an error or a wrong answer, the host refuses the request if the stage has a
   * filter, and otherwise goes on without the stage, unless the operator has asked for the other. */
  kvr_status (*filter)(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_filtering* filtering);
  kvr_status (*score)(void* self, const kvr_candidates* candidates, kvr_context* context, kvr_scoring* scoring);
} kvr_strategy;

/* Opens a descriptor's initializer in C. */
#define KVR_STRATEGY_HEAD(name_, description_)                                                                    \
  .struct_size = sizeof(kvr_strategy), .abi_major = KVR_ABI_MAJOR, .abi_minor = KVR_NEEDS_MINOR, .name = (name_), \
  .description = (description_)

/* The one symbol that a plugin exports. Gets the host's version; returns null to refuse it. */
KVR_EXPORT const kvr_strategy* kvr_strategy_entry(uint32_t host_major, uint32_t host_minor);
typedef const kvr_strategy* kvr_strategy_entry_fn(uint32_t host_major, uint32_t host_minor);

#ifdef __cplusplus
}
#endif

#endif /* KVROUTE_STRATEGY_H */
