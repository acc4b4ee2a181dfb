// Values on Lua's stack. This Lua is the one built as C++, so its errors are exceptions and destructors run.
#pragma once

#include <lua.hpp>
#include <string_view>
#include <type_traits>

#include "kvroute/strategy.h"

namespace script {

// An unknown text is nil.
template <class Value>
void push(lua_State* lua, Value value) {
  if constexpr (std::is_same_v<Value, bool>) {
    lua_pushboolean(lua, value ? 1 : 0);
  } else if constexpr (std::is_integral_v<Value>) {
    lua_pushinteger(lua, static_cast<lua_Integer>(value));
  } else if constexpr (std::is_floating_point_v<Value>) {
    lua_pushnumber(lua, value);
  } else if constexpr (std::is_same_v<Value, kvr_str>) {
    if (value.data == nullptr) return lua_pushnil(lua);
    lua_pushlstring(lua, value.data, value.size);
  } else {
    const std::string_view text = value;
    lua_pushlstring(lua, text.data(), text.size());
  }
}

// In the table on top.
template <class Value>
void set(lua_State* lua, const char* name, Value value) {
  push(lua, value);
  lua_setfield(lua, -2, name);
}

// Of an argument, or of a value that is known to be a string or a number.
inline std::string_view text_at(lua_State* lua, int index) {
  std::size_t size = 0;
  const char* data = luaL_checklstring(lua, index, &size);
  return {data, size};
}

// `format` is as for lua_pushfstring. The script's line is added where the error is caught.
template <class... Args>
[[noreturn]] void raise(lua_State* lua, const char* format, Args... args) {
  lua_pushfstring(lua, format, args...);
  lua_error(lua);
  __builtin_unreachable();
}

// Pushes a member of the table at `table`, and returns whether it is there. Another type than `type` is an error.
inline bool push_member(lua_State* lua, int table, const char* name, int type) {
  const int found = lua_getfield(lua, table, name);
  if (found != LUA_TNIL && found != type)
    raise(lua, "%s must be a %s, not a %s", name, lua_typename(lua, type), lua_typename(lua, found));
  return found != LUA_TNIL;
}

// Raises an error if the table at `table` has a key that is not among `known`, which has a comma between its words.
inline void check_keys(lua_State* lua, int table, const char* known) {
  const std::string_view words = lua_pushfstring(lua, ", %s,", known);
  for (lua_pushnil(lua); lua_next(lua, table) != 0; lua_pop(lua, 3)) {
    const char* key = luaL_tolstring(lua, -2, nullptr);
    if (words.find(lua_pushfstring(lua, ", %s,", key)) == std::string_view::npos)
      raise(lua, "there is no option '%s'; there are %s", key, known);
  }
  lua_pop(lua, 1);
}

}  // namespace script
