#include "instance.hpp"

#include <cmath>

#include "fields.hpp"

namespace script {
namespace {

constexpr std::int64_t kStepsInCall = 500'000, kStepsForWorker = 500;
// A table that fills this much can still double.
constexpr std::size_t kKeptBytes = Budget::kMemoryBytes / 4;
constexpr std::size_t kLittleBytes = 32 << 10;

}  // namespace

Instance::Instance(const Source& source, Parameters parameters, const kvr_host& host)
    : host_(host), source_(source), parameters_(std::move(parameters)) {}

std::string Instance::start() {
  machine_ = std::make_unique<Machine>(source_, parameters_, &host_);
  is_started_ = machine_->load() && machine_->run(Machine::kStepsToLoad, [this](lua_State* lua) {
    if (machine_->push_function("start")) lua_call(lua, 0, 0);
    lua_gc(lua, LUA_GCCOLLECT);
    if (machine_->budget().used_bytes() > kKeptBytes) raise(lua, "it keeps more than the limit of 16 MiB of memory");
  });
  bytes_at_start_ = machine_->budget().used_bytes();
  return machine_->error();
}

bool Instance::attempt(const char* function, Subject subject, const Machine::Work& work) {
  Call& call = machine_->call();
  call.candidates = subject.candidates;
  call.context = subject.context;
  call.leg = subject.leg;
  const std::int64_t workers = subject.candidates != nullptr ? subject.candidates->worker_count : 0;
  return machine_->run(kStepsInCall + kStepsForWorker * workers, [&](lua_State* lua) {
    if (!is_started_) raise(lua, "it has failed to start afresh");
    if (machine_->push_function(function)) work(lua);
  });
}

kvr_status Instance::invoke(const char* function, Subject subject, const Machine::Work& work) {
  // Garbage alone can double what is in use.
  const bool had_state = machine_->budget().used_bytes() > std::min(2 * bytes_at_start_ + kLittleBytes, kKeptBytes);
  if (attempt(function, subject, work)) return KVR_OK;
  const std::string error = machine_->error();
  const bool is_made_up = machine_->budget().breach() != Budget::Breach::none &&
                          recover(had_state, [&] { return attempt(function, subject, work); });
  report(KVR_LOG_FAULT, is_made_up ? error + "; what it kept was the cause, so it has started afresh" : error);
  return is_made_up ? KVR_OK : KVR_ERROR;
}

bool Instance::restart() {
  first_placement_ = next_placement_;
  if (!start().empty()) return false;
  for (const auto& [key, node] : nodes_) {
    if (!attempt("node_joined", {}, tell_of(key.first, {key.second, node.generation, kvr_text(node.id.c_str())})))
      break;
  }
  return true;
}

bool Instance::recover(bool had_state, const std::function<bool()>& again) {
  if (machine_->budget().used_bytes() > kKeptBytes) machine_->collect_garbage();
  const bool may_stay = machine_->budget().used_bytes() <= kKeptBytes;
  if (may_stay && !had_state) return false;
  std::unique_ptr<Machine> old = std::move(machine_);
  if (!may_stay) old.reset();
  const std::uint64_t old_first = first_placement_;
  if (had_state && restart() && again()) return true;
  if (old) {
    machine_ = std::move(old);
    first_placement_ = old_first;
    is_started_ = true;
  } else {
    report(KVR_LOG_WARN, "it kept more than 16 MiB, so it starts afresh");
    restart();
  }
  return false;
}

kvr_status Instance::select(const kvr_candidates& candidates, kvr_context* context, kvr_decision& decision) {
  if (candidates.worker_count == 0) {
    decision.action = KVR_REJECT;
    return KVR_OK;
  }
  return invoke("pick", {&candidates, context}, [&decision](lua_State* lua) {
    push_request(lua);
    push_workers(lua);
    lua_call(lua, 2, 2);
    read_decision(lua, decision);
  });
}

template <class Take>
void Instance::ask_about_each(lua_State* lua, Take take) {
  push_request(lua);
  push_workers(lua);
  for (std::uint32_t i = 0, count = Call::of(lua).candidates->worker_count; i < count; ++i, lua_pop(lua, 1)) {
    lua_pushvalue(lua, 1);
    lua_pushvalue(lua, 2);
    lua_rawgeti(lua, 3, i + 1);
    lua_call(lua, 2, 1);
    take(i);
  }
}

kvr_status Instance::filter(const kvr_candidates& candidates, kvr_context* context, kvr_filtering& filtering) {
  return invoke("filter", {&candidates, context, filtering.leg}, [&filtering](lua_State* lua) {
    ask_about_each(lua, [&](std::uint32_t i) {
      // Lua takes 0 and "no" for true, which would let a request through against its author's meaning.
      if (!lua_isboolean(lua, -1) && !lua_isnil(lua, -1))
        raise(lua, "the result of filter must be true or false, not a %s", luaL_typename(lua, -1));
      filtering.keep[i] = lua_toboolean(lua, -1);
    });
    filtering.if_none = read_if_none(lua);
  });
}

kvr_status Instance::score(const kvr_candidates& candidates, kvr_context* context, const kvr_scoring& scoring) {
  return invoke("score", {&candidates, context, scoring.leg}, [&scoring](lua_State* lua) {
    ask_about_each(lua, [&](std::uint32_t i) {
      if (lua_type(lua, -1) != LUA_TNUMBER && !lua_isnil(lua, -1))
        raise(lua, "the result of score must be a number of seconds, not a %s", luaL_typename(lua, -1));
      scoring.delay_s[i] = lua_tonumber(lua, -1);
      if (!(std::abs(scoring.delay_s[i]) <= 1e12))
        raise(lua, "the result of score must be from -1e12 to 1e12; a filter can rule a worker out");
    });
  });
}

void Instance::placed(const kvr_candidates& candidates, kvr_context* context, const kvr_placement& placement) {
  invoke("placed", {&candidates, context}, [&placement](lua_State* lua) {
    push_request(lua);
    push_workers(lua);
    push_placement(lua, placement);
    lua_call(lua, 3, 0);
  });
  next_placement_ = placement.id + 1;
}

void Instance::progressed(const char* function, const kvr_progress& progress) {
  invoke(function, {}, [this, &progress](lua_State* lua) {
    if (progress.placement_id < first_placement_) return;
    push_progress(lua, progress);
    lua_call(lua, 1, 0);
  });
}

Machine::Work Instance::tell_of(std::uint32_t kind, const kvr_node& node) {
  return [kind, node](lua_State* lua) {
    push(lua, kind == KVR_NODE_WORKER ? "worker" : "kdn");
    push_plain_node(lua, node);
    lua_call(lua, 2, 0);
  };
}

void Instance::node_joined(std::uint32_t kind, const kvr_node& node) {
  invoke("node_joined", {}, tell_of(kind, node));
  nodes_[{kind, node.slot}] = {node.generation, std::string(node.id.data, node.id.size)};
}

void Instance::node_left(std::uint32_t kind, const kvr_node& node) {
  invoke("node_left", {}, tell_of(kind, node));
  nodes_.erase({kind, node.slot});
}

void Instance::debug_json(const kvr_writer& out) {
  invoke("debug_json", {}, [&out](lua_State* lua) {
    lua_call(lua, 0, 1);
    if (lua_isstring(lua, 1) == 0)
      raise(lua, "the result of debug_json must be a string, not a %s", luaL_typename(lua, 1));
    const std::string_view text = text_at(lua, 1);
    out.write(out.sink, {text.data(), text.size()});
  });
}

}  // namespace script
