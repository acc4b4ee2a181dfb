#include "fields.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "budget.hpp"
#include "kvroute/conversation.h"
#include "kvroute/costs.h"
#include "kvroute/evidence.h"

namespace script {
namespace {

// In the order of the ABI's constants. Those that a script may name end in a null.
constexpr std::array kRoles = {"both", "prefill", "decode", "decode_only"};
constexpr std::array kLegs = {"reply", "source"};
constexpr std::array kVerdicts = {"compatible", "unknown", "incompatible"};
constexpr std::array kConfidences = {"assumed", "stated", "borne_out"};
constexpr std::array kOutcomes = {"running", "ok", "refused", "failed", "cancelled"};
constexpr std::array<const char*, 3> kEndings = {"other", "tool_call"};
constexpr std::array<const char*, 3> kTransfers = {"split", "pull"};
constexpr std::array<std::string_view, 4> kActions = {"place", "reject", "defer", "wait_for_room"};

template <class Table>
const Table& extension(const Call& call, const char* name) {
  return *static_cast<const Table*>(call.host->extension(kvr_text(name)));
}

const kvr_request& request(const Call& call) { return *call.host->request(call.context); }
const kvr_prefix& prefix(const Call& call) { return *call.host->prefix(call.context); }
const kvr_sources& sources(const Call& call) { return *call.host->sources(call.context); }
const kvr_coverage& coverage(const Call& call) { return *call.host->coverage(call.context); }
const kvr_worker& candidate(const Call& call, std::uint32_t i) { return *call.candidates->workers[i]; }
const kvr_worker& source(const Call& call, std::uint32_t i) { return *sources(call).workers[i]; }
const kvr_kdn& kdn(const Call& call, std::uint32_t i) { return *call.candidates->kdns[i]; }
kvr_str unless_empty(kvr_str text) { return text.size == 0 ? kvr_str{} : text; }

template <class PushOne>
void push_list(lua_State* lua, std::uint32_t count, PushOne push_one) {
  Budget::of(lua).spend(count);
  lua_createtable(lua, static_cast<int>(count), 0);
  for (std::uint32_t i = 0; i < count; ++i) {
    push_one(i);
    lua_rawseti(lua, -2, i + 1);
  }
}

void push_record(lua_State* lua, int fields) {
  Budget::of(lua).spend(4 * fields);
  lua_createtable(lua, 0, fields);
}

// A field whose value is an expression in `call` and `i`, and one whose value a statement pushes.
#define KVR_PUSHED(name, ...)                                                                                 \
  Field {                                                                                                     \
    #name, [](lua_State* lua, [[maybe_unused]] Call& call, [[maybe_unused]] std::uint32_t i) { __VA_ARGS__; } \
  }
#define KVR_VALUE(name, ...) KVR_PUSHED(name, push(lua, __VA_ARGS__))
// A member of a struct, one that is a flag, and an entry of a struct's array.
#define KVR_MEMBER(of, name) KVR_VALUE(name, (of).name)
#define KVR_FLAG(of, name) KVR_VALUE(name, (of).name != 0)
#define KVR_ENTRY(of, name) KVR_VALUE(name, (of).name[i])
#define KVR_SET(of, name) set(lua, #name, (of).name)

void push_blocks(lua_State* lua, Call& call, std::uint32_t /*index*/) {
  const kvr_blocks& blocks = *call.host->blocks(call.context);
  push_list(lua, blocks.count, [&](std::uint32_t i) { push(lua, blocks.hashes[i]); });
}

void push_knowledge(lua_State* lua, Call& call, std::uint32_t /*index*/) {
  const kvr_knowledge& knowledge = *call.host->knowledge(call.context);
  push_list(lua, knowledge.count, [&](std::uint32_t i) {
    push_record(lua, 3);
    set(lua, "id", knowledge.ids[i]);
    set(lua, "key", knowledge.keys[i]);
    set(lua, "length", knowledge.lengths[i]);
  });
}

void push_kdns(lua_State* lua, Call& call, std::uint32_t /*index*/) {
  push_list(lua, call.candidates->kdn_count, [&](std::uint32_t i) { push_node(lua, Kind::kdn, kdn(call, i).node, i); });
}

void push_sources(lua_State* lua, Call& call, std::uint32_t /*index*/) {
  push_list(lua, sources(call).count, [&](std::uint32_t i) { push_node(lua, Kind::source, source(call, i).node, i); });
}

void push_curve(lua_State* lua, const kvr_curve& curve) {
  push_record(lua, 9);
  set(lua, "confidence", kConfidences.at(curve.confidence));
  KVR_SET(curve, step_s);
  KVR_SET(curve, token_s);
  KVR_SET(curve, attention_s);
  KVR_SET(curve, decode_s);
  KVR_SET(curve, context_s);
  KVR_SET(curve, lag_s);
  KVR_SET(curve, prefill_share);
  KVR_SET(curve, kv_bytes_per_token);
}

void push_eviction(lua_State* lua, const kvr_eviction& eviction) {
  push_record(lua, 2);
  KVR_SET(eviction, short_tokens);
  push_list(lua, eviction.count, [&](std::uint32_t i) {
    push_record(lua, 3);
    KVR_SET(eviction.victims[i], tokens);
    KVR_SET(eviction.victims[i], idle_s);
    set(lua, "ending", kEndings.at(eviction.victims[i].ending));
  });
  lua_setfield(lua, -2, "victims");
}

int return_chance(lua_State* lua) {
  index_at(lua, 1, Kind::request, "what comes before :return_chance");
  const Call& call = Call::of(lua);
  const std::uint32_t ending = lua_isnoneornil(lua, 2) ? KVR_NONE : luaL_checkoption(lua, 2, nullptr, kEndings.data());
  push(lua, call.host->return_chance(call.context, ending, luaL_checknumber(lua, 3), luaL_checknumber(lua, 4)));
  return 1;
}

int pair(lua_State* lua) {
  const std::uint32_t i = index_at(lua, 1, Kind::worker, "what comes before :pair");
  const Call& call = Call::of(lua);
  const kvr_pairs& pairs = *call.host->pairs(call.context, index_at(lua, 2, Kind::kdn, "the argument of pair"));
  push_record(lua, 4);
  set(lua, "bandwidth_mbps", pairs.bandwidth_mbps[i]);
  set(lua, "latency_ms", pairs.latency_ms[i]);
  set(lua, "verdict", kVerdicts.at(pairs.verdict[i]));
  set(lua, "kv_length", pairs.kv_length[i]);
  return 1;
}

int transfer(lua_State* lua) {
  const std::uint32_t i = index_at(lua, 1, Kind::worker, "what comes before :transfer");
  const Call& call = Call::of(lua);
  const kvr_transfer* found = call.host->transfer(call.context, luaL_checkoption(lua, 2, nullptr, kTransfers.data()),
                                                  index_at(lua, 3, Kind::source, "the last argument of transfer"), i);
  if (found == nullptr) return 0;
  push_record(lua, 7);
  set(lua, "allowed", found->allowed != 0);
  set(lua, "verdict", kVerdicts.at(found->verdict));
  KVR_SET(*found, tokens);
  KVR_SET(*found, wait_s);
  KVR_SET(*found, seconds);
  KVR_SET(*found, work_s);
  KVR_SET(*found, prefill_s);
  return 1;
}

constexpr std::array kRequestFields = {
    KVR_FLAG(request(call), streamed),
    KVR_MEMBER(request(call), attempt),
    KVR_MEMBER(request(call), max_tokens),
    KVR_MEMBER(request(call), model),
    KVR_VALUE(adapter, unless_empty(request(call).adapter)),
    KVR_FLAG(request(call), wants_kv),
    KVR_MEMBER(request(call), prompt_tokens),
    KVR_MEMBER(request(call), session),
    KVR_MEMBER(request(call), waited_s),
    KVR_MEMBER(request(call), tokens_per_unit),
    KVR_MEMBER(request(call), tenant),
    KVR_MEMBER(request(call), priority),
    KVR_MEMBER(request(call), first_try_s),
    KVR_FLAG(request(call), is_behind),
    KVR_FLAG(request(call), waits_for_room),
    KVR_FLAG(request(call), long_conversations),
    KVR_MEMBER(*call.candidates, placements),
    KVR_VALUE(leg, kLegs.at(call.leg)),
    KVR_PUSHED(headers, push_names(lua, Kind::headers)),
    KVR_MEMBER(*call.host->blocks(call.context), block_tokens),
    KVR_VALUE(reply_tokens, extension<kvr_costs>(call, KVR_EXT_COSTS).reply_tokens(call.context)),
    KVR_VALUE(has_reply, extension<kvr_conversation>(call, KVR_EXT_CONVERSATION).has_reply(call.context) != 0),
    KVR_VALUE(evictions_hurt, extension<kvr_evidence>(call, KVR_EXT_EVIDENCE).evictions_hurt(call.context) != 0),
    KVR_VALUE(saturated_at, extension<kvr_evidence>(call, KVR_EXT_EVIDENCE).saturated_at(call.context)),
    KVR_PUSHED(return_chance, lua_pushcfunction(lua, return_chance)),
    Field{"blocks", push_blocks, true},
    Field{"knowledge", push_knowledge, true},
    Field{"kdns", push_kdns, true},
    Field{"sources", push_sources, true},
};

// What candidates and sources both have.
template <const kvr_worker& (*kWorker)(const Call&, std::uint32_t)>
constexpr std::array kLoadFields = {
    KVR_MEMBER(kWorker(call, i).node, slot),
    KVR_MEMBER(kWorker(call, i).node, generation),
    KVR_MEMBER(kWorker(call, i), inflight),
    KVR_MEMBER(kWorker(call, i), capacity),
    KVR_FLAG(kWorker(call, i), loads_kv),
    KVR_MEMBER(kWorker(call, i), qps_1m),
    KVR_MEMBER(kWorker(call, i), gpu_util),
    KVR_MEMBER(kWorker(call, i), waiting),
    KVR_MEMBER(kWorker(call, i), active_blocks),
    KVR_MEMBER(kWorker(call, i), active_tokens),
    KVR_MEMBER(kWorker(call, i), cache_tokens),
    KVR_MEMBER(kWorker(call, i), queued_tokens),
    KVR_MEMBER(kWorker(call, i), queued_s),
    KVR_MEMBER(kWorker(call, i), backlog_s),
    KVR_MEMBER(kWorker(call, i), firm_tokens),
    KVR_MEMBER(kWorker(call, i), firm_s),
    KVR_MEMBER(kWorker(call, i), overdue_s),
    KVR_MEMBER(kWorker(call, i), foreign_tokens),
    KVR_MEMBER(kWorker(call, i), foreign_waiting),
    KVR_MEMBER(kWorker(call, i), chunk_tokens),
    KVR_MEMBER(kWorker(call, i), slowness),
    KVR_MEMBER(kWorker(call, i), step_s),
    KVR_MEMBER(kWorker(call, i), idle_step_s),
    KVR_MEMBER(kWorker(call, i), batch_limit),
    KVR_VALUE(role, kRoles.at(kWorker(call, i).role)),
    KVR_MEMBER(kWorker(call, i), added_s),
};

void push_residence(lua_State* lua, std::int8_t is_resident) {
  if (is_resident < 0) return lua_pushnil(lua);
  push(lua, is_resident != 0);
}

constexpr std::array kWorkerFields = {
    KVR_PUSHED(labels, push_names(lua, Kind::labels)),
    KVR_ENTRY(prefix(call), cached_tokens),
    KVR_ENTRY(prefix(call), work_s),
    KVR_ENTRY(prefix(call), prefill_s),
    KVR_PUSHED(adapter_resident, push_residence(lua, prefix(call).adapter_resident[i])),
    KVR_ENTRY(prefix(call), sharers),
    KVR_ENTRY(prefix(call), host_tokens),
    KVR_ENTRY(prefix(call), storage_tokens),
    KVR_VALUE(is_exact, prefix(call).is_exact[i] != 0),
    KVR_PUSHED(curve, push_curve(lua, *extension<kvr_costs>(call, KVR_EXT_COSTS).curve(call.context, i))),
    KVR_PUSHED(eviction, push_eviction(lua, *call.host->eviction(call.context, i))),
    KVR_PUSHED(pair, lua_pushcfunction(lua, pair)),
    KVR_PUSHED(transfer, lua_pushcfunction(lua, transfer)),
    KVR_VALUE(score, call.host->scores(call.context)[i]),
};

constexpr std::array kSourceFields = {
    KVR_ENTRY(sources(call), cached_tokens),
    KVR_ENTRY(sources(call), work_s),
    KVR_ENTRY(sources(call), prefill_s),
    KVR_VALUE(can_prefill, sources(call).can_prefill[i] != 0),
};

constexpr std::array kKdnFields = {
    KVR_MEMBER(kdn(call, i).node, slot),
    KVR_MEMBER(kdn(call, i).node, generation),
    KVR_FLAG(kdn(call, i), overloaded),
    KVR_MEMBER(kdn(call, i), items),
    KVR_MEMBER(kdn(call, i), pending_transfers),
    KVR_MEMBER(kdn(call, i), active_transfers),
    KVR_MEMBER(kdn(call, i), qps_1m),
    KVR_MEMBER(kdn(call, i), network_queue_ms),
    KVR_ENTRY(coverage(call), missing),
    KVR_ENTRY(coverage(call), text_length),
    KVR_ENTRY(coverage(call), kv_length),
};

// Of the table of options at `options`.
void read_options(lua_State* lua, int options, kvr_decision& decision) {
  check_keys(lua, options, "action, priority, retry_s, word, as_text, whole, kdn, prefill_worker, kv_source");
  luaL_checkstack(lua, 16, nullptr);
  if (push_member(lua, options, "action", LUA_TSTRING)) {
    decision.action = std::ranges::find(kActions, text_at(lua, -1)) - kActions.begin();
    if (decision.action == kActions.size()) raise(lua, "action must be place, reject, defer or wait_for_room");
  }
  if (push_member(lua, options, "priority", LUA_TNUMBER)) decision.priority = lua_tonumber(lua, -1);
  if (push_member(lua, options, "retry_s", LUA_TNUMBER)) decision.retry_s = lua_tonumber(lua, -1);
  if (!std::isfinite(decision.priority + decision.retry_s)) raise(lua, "priority and retry_s must be finite");
  if (push_member(lua, options, "word", LUA_TNUMBER)) decision.word = lua_tointeger(lua, -1);
  for (const auto& [name, flag] : {std::pair("as_text", KVR_AS_TEXT), std::pair("whole", KVR_WHOLE)}) {
    if (push_member(lua, options, name, LUA_TBOOLEAN) && lua_toboolean(lua, -1) != 0) decision.flags |= flag;
  }
  const auto node = [&](const char* name, Kind kind) {
    return lua_getfield(lua, options, name) == LUA_TNIL ? KVR_NONE : index_at(lua, -1, kind, name);
  };
  decision.kdn = node("kdn", Kind::kdn);
  decision.prefill_worker = node("prefill_worker", Kind::source);
  decision.kv_source = node("kv_source", Kind::source);
}

}  // namespace

void define_fields(lua_State* lua) {
  define(lua, Kind::request, kRequestFields);
  define(lua, Kind::worker, kLoadFields<candidate>);
  define(lua, Kind::worker, kWorkerFields);
  define(lua, Kind::source, kLoadFields<source>);
  define(lua, Kind::source, kSourceFields);
  define(lua, Kind::kdn, kKdnFields);
}

void push_workers(lua_State* lua) {
  const Call& call = Call::of(lua);
  push_list(lua, call.candidates->worker_count,
            [&](std::uint32_t i) { push_node(lua, Kind::worker, candidate(call, i).node, i); });
}

void push_placement(lua_State* lua, const kvr_placement& placement) {
  const Call& call = Call::of(lua);
  const auto set_node = [&](const char* name, Kind kind, auto view, std::uint32_t i) {
    if (i == KVR_NONE) return;
    push_node(lua, kind, view(call, i).node, i);
    lua_setfield(lua, -2, name);
  };
  push_record(lua, 4);
  KVR_SET(placement, id);
  KVR_SET(placement, word);
  set_node("worker", Kind::worker, candidate, placement.worker);
  set_node("kdn", Kind::kdn, kdn, placement.kdn);
  set_node("prefill_worker", Kind::source, source, placement.prefill_worker);
  set_node("kv_source", Kind::source, source, placement.kv_source);
}

void push_progress(lua_State* lua, const kvr_progress& progress) {
  push_record(lua, 9);
  set(lua, "outcome", kOutcomes.at(progress.outcome));
  set(lua, "ending", kEndings.at(progress.ending));
  KVR_SET(progress, placement_id);
  KVR_SET(progress, word);
  KVR_SET(progress, elapsed_s);
  if (progress.prompt_tokens != KVR_NONE) KVR_SET(progress, prompt_tokens);
  if (progress.cached_tokens != KVR_NONE) KVR_SET(progress, cached_tokens);
  if (progress.output_tokens != KVR_NONE) KVR_SET(progress, output_tokens);
  push_plain_node(lua, progress.worker);
  lua_setfield(lua, -2, "worker");
}

void push_plain_node(lua_State* lua, const kvr_node& node) {
  push_record(lua, 3);
  KVR_SET(node, id);
  KVR_SET(node, slot);
  KVR_SET(node, generation);
}

void read_decision(lua_State* lua, kvr_decision& decision) {
  const int options = lua_gettop(lua);
  if (lua_istable(lua, options)) read_options(lua, options, decision);
  if (!lua_istable(lua, options) && !lua_isnil(lua, options))
    raise(lua, "the second result of pick must be a table, not a %s", luaL_typename(lua, options));
  if (decision.action != KVR_REJECT) decision.worker = index_at(lua, options - 1, Kind::worker, "the result of pick");
}

std::uint32_t read_if_none(lua_State* lua) {
  lua_pushglobaltable(lua);
  const std::string_view action = push_member(lua, -1, "if_none", LUA_TSTRING) ? text_at(lua, -1) : "defer";
  if (action != "defer" && action != "reject") raise(lua, "if_none must be defer or reject");
  return action == "defer" ? KVR_DEFER : KVR_REJECT;
}

}  // namespace script
