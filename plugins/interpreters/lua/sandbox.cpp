#include "sandbox.hpp"

#include <initializer_list>

#include "budget.hpp"
#include "order.hpp"
#include "patterns.hpp"

namespace script {
namespace {

// The steps that a call with the arguments on the stack will take.
using Cost = double(lua_State*);

// The entries from one argument to the next. Integers near the largest lose their last digits as doubles.
double range(lua_State* lua, int first) {
  const long double from = luaL_optinteger(lua, first, 1);
  return static_cast<double>(luaL_optinteger(lua, first + 1, static_cast<lua_Integer>(lua_rawlen(lua, 1))) - from + 1);
}

double by_bytes(lua_State* lua) {
  double steps = 0;
  for (int i = 1; i <= lua_gettop(lua); ++i)
    steps += 8 + (lua_type(lua, i) == LUA_TSTRING ? static_cast<double>(lua_rawlen(lua, i)) / 8 : 0);
  return steps;
}

double of_rep(lua_State* lua) {
  const double count = static_cast<double>(luaL_checkinteger(lua, 2));
  const std::size_t gap = lua_isnoneornil(lua, 3) ? 0 : text_at(lua, 3).size();
  Budget::of(lua).allow_text(count * static_cast<double>(text_at(lua, 1).size() + gap));
  return count / 2;
}

double of_concat(lua_State* lua) {
  luaL_checktype(lua, 1, LUA_TTABLE);
  const double count = range(lua, 3);
  Budget::of(lua).spend(2 * count);
  double bytes = lua_isnoneornil(lua, 2) ? 0 : (count - 1) * static_cast<double>(text_at(lua, 2).size());
  for (lua_Integer i = 0, first = luaL_optinteger(lua, 3, 1); static_cast<double>(i) < count; ++i, lua_pop(lua, 1))
    bytes += lua_rawgeti(lua, 1, first + i) == LUA_TSTRING ? static_cast<double>(lua_rawlen(lua, -1)) : 1;
  Budget::of(lua).allow_text(bytes);
  return 0;
}

// Of insert and remove, which take a position if they have so many arguments.
template <int kArguments>
double of_shift(lua_State* lua) {
  if (lua_gettop(lua) < kArguments) return 0;
  const auto length = static_cast<lua_Integer>(lua_rawlen(lua, 1));  // With holes, far more than the table holds.
  return static_cast<double>(static_cast<long double>(length) - luaL_optinteger(lua, 2, length));
}

template <int kFirst>
double of_range(lua_State* lua) {
  return range(lua, kFirst);
}

template <Cost* kCost>
int metered(lua_State* lua) {
  Budget::of(lua).spend(kCost(lua));
  return lua_tocfunction(lua, lua_upvalueindex(1))(lua);
}

// Makes a global of the library's functions that are named, and leaves it on the stack. Those that are `wrapped` pay
// for their work first. The others take a bounded time on a string of the greatest length.
void open(lua_State* lua, const char* name, lua_CFunction opener, std::initializer_list<const char*> plain,
          std::initializer_list<luaL_Reg> wrapped) {
  lua_pushcfunction(lua, opener);
  lua_call(lua, 0, 1);
  lua_newtable(lua);
  for (const char* each : plain) {
    lua_getfield(lua, -2, each);
    lua_setfield(lua, -2, each);
  }
  for (const auto& [each, wrapper] : wrapped) {
    lua_getfield(lua, -2, each);
    lua_pushcclosure(lua, wrapper, 1);
    lua_setfield(lua, -2, each);
  }
  lua_remove(lua, -2);
  lua_pushvalue(lua, -1);
  if (name == nullptr) return lua_rawseti(lua, LUA_REGISTRYINDEX, LUA_RIDX_GLOBALS);
  lua_setglobal(lua, name);
}

void add(lua_State* lua, const char* name, lua_CFunction function) {
  lua_pushcfunction(lua, function);
  lua_setfield(lua, -2, name);
}

}  // namespace

// Left out, beside what reaches the outside: setmetatable and xpcall, since Lua runs finalizers and message handlers
// without counting instructions, and weak tables can make one collection take minutes; and string.pack, which pads
// without a limit.
void open_sandbox(lua_State* lua) {
  const int top = lua_gettop(lua);
  open(lua, nullptr, luaopen_base, {"_VERSION", "assert", "error", "ipairs", "pcall", "select", "tostring", "type"},
       {{"tonumber", metered<by_bytes>}});
  add(lua, "pairs", ordered_pairs);
  add(lua, "next", ordered_next);
  lua_setglobal(lua, "_G");

  open(lua, "math", luaopen_math, {"abs",  "acos", "asin", "atan", "ceil",       "cos",  "deg",        "exp",  "floor",
                                   "fmod", "huge", "log",  "max",  "maxinteger", "min",  "mininteger", "modf", "pi",
                                   "rad",  "sin",  "sqrt", "tan",  "tointeger",  "type", "ult"},
       {});
  open(lua, "utf8", luaopen_utf8, {"char", "charpattern", "codepoint", "codes", "offset"},
       {{"len", metered<by_bytes>}});
  open(lua, "table", luaopen_table, {"pack"},
       {{"concat", metered<of_concat>},
        {"insert", metered<of_shift<3>>},
        {"remove", metered<of_shift<2>>},
        {"move", metered<of_range<2>>},
        {"unpack", metered<of_range<2>>}});
  add(lua, "sort", stable_sort);

  open(lua, "string", luaopen_string, {"byte", "char", "len", "sub"},
       {{"format", metered<by_bytes>},
        {"lower", metered<by_bytes>},
        {"upper", metered<by_bytes>},
        {"reverse", metered<by_bytes>},
        {"rep", metered<of_rep>}});
  add_pattern_functions(lua);
  // The methods of strings are still those of the whole library.
  push(lua, "");
  lua_getmetatable(lua, -1);
  lua_pushvalue(lua, -3);
  lua_setfield(lua, -2, "__index");
  lua_settop(lua, top);
}

}  // namespace script
