#include "machine.hpp"

#include <array>

#include "fields.hpp"
#include "sandbox.hpp"
#include "services.hpp"

namespace script {
namespace {

constexpr std::array kFunctions = {"filter",      "score", "pick",        "start",     "placed",
                                   "first_token", "done",  "node_joined", "node_left", "debug_json"};
constexpr std::size_t kMaxErrorBytes = 512;

int do_work(lua_State* lua) {
  const auto& work = *static_cast<const Machine::Work*>(lua_touserdata(lua, 1));
  lua_settop(lua, 0);
  work(lua);
  return 0;
}

}  // namespace

Machine::Machine(const Source& source, Parameters& parameters, const kvr_host* host)
    : source_(source), parameters_(parameters), call_{.host = host} {}

bool Machine::load() {
  state_.reset();
  state_.reset(budget_.new_state());
  if (!state_) throw std::bad_alloc();
  *static_cast<Call**>(lua_getextraspace(state_.get())) = &call_;
  // The handler stays at the bottom of the stack.
  lua_pushlightuserdata(state_.get(), this);
  lua_pushcclosure(state_.get(), describe_error, 1);
  function_line_ = 1;
  return run(kStepsToLoad, [this](lua_State* lua) {
    open_sandbox(lua);
    add_services(lua);
    add_parameter_function(lua, parameters_);
    define_fields(lua);
    // The mode "t" refuses bytecode, which Lua does not verify.
    const std::string text = source_.text.starts_with("#!") ? "--" + source_.text : source_.text;
    const std::string name = "=" + source_.file_name;
    if (luaL_loadbufferx(lua, text.data(), text.size(), name.c_str(), "t") != LUA_OK) lua_error(lua);
    lua_call(lua, 0, 0);
    lua_pushglobaltable(lua);
    for (const char* function : kFunctions) {
      push_member(lua, 1, function, LUA_TFUNCTION);
      lua_setfield(lua, LUA_REGISTRYINDEX, function);
    }
  });
}

bool Machine::run(std::int64_t steps, const Work& work) {
  lua_State* lua = state_.get();
  ++call_.number;
  call_.labels.clear();
  error_.clear();
  lua_pushcfunction(lua, do_work);
  lua_pushlightuserdata(lua, const_cast<Work*>(&work));
  budget_.begin_call(steps);
  const int status = lua_pcall(lua, 1, 0, 1);
  budget_.end_call();
  lua_settop(lua, 1);
  if (error_.empty() && budget_.breach() != Budget::Breach::none) fail(function_line_, budget_.describe_breach());
  if (error_.empty() && status != LUA_OK) fail(function_line_, "it ran out of memory, or of stack");
  return error_.empty();
}

bool Machine::push_function(const char* name) {
  lua_State* lua = state_.get();
  if (lua_getfield(lua, LUA_REGISTRYINDEX, name) == LUA_TNIL) return false;
  lua_Debug function{};
  lua_pushvalue(lua, -1);
  lua_getinfo(lua, ">S", &function);
  function_line_ = std::max(function.linedefined, 1);
  return true;
}

void Machine::fail(int line, std::string_view cause) {
  cause = cause.substr(0, kMaxErrorBytes);
  // Lua shortens a long name.
  const bool has_place = cause.starts_with(source_.file_name.substr(0, LUA_IDSIZE - 1) + ':');
  error_ = has_place ? "" : source_.file_name + ':' + std::to_string(line) + ": ";
  error_ += cause;
}

// It runs where the error was raised, and runs none of the script.
int Machine::describe_error(lua_State* lua) {
  Machine& self = *static_cast<Machine*>(lua_touserdata(lua, lua_upvalueindex(1)));
  lua_Debug frame{};
  int line = 0;
  for (int level = 1; line <= 0 && lua_getstack(lua, level, &frame) != 0; ++level) {
    lua_getinfo(lua, "l", &frame);
    line = frame.currentline;
  }
  self.fail(line > 0 ? line : self.function_line_, lua_isstring(lua, 1) != 0
                                                       ? text_at(lua, 1)
                                                       : lua_pushfstring(lua, "it raised a %s", luaL_typename(lua, 1)));
  return 1;
}

}  // namespace script
