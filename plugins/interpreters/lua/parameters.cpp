#include "parameters.hpp"

#include <algorithm>
#include <cmath>

namespace script {
namespace {

constexpr std::size_t kMaxParameters = 256;
constexpr std::size_t kMaxListBytes = 128 << 10;

// The default is the second argument, and its type is the parameter's.
void read_default(lua_State* lua, Parameter& parameter) {
  const int type = lua_type(lua, 2);
  if (type == LUA_TNUMBER) {
    parameter.number = lua_tonumber(lua, 2);
  } else if (type == LUA_TBOOLEAN) {
    parameter.type = KVR_PARAM_FLAG;
    parameter.number = lua_toboolean(lua, 2);
  } else if (type == LUA_TSTRING) {
    parameter.type = KVR_PARAM_TEXT;
    parameter.text = text_at(lua, 2);
  } else {
    luaL_argexpected(lua, type == LUA_TTABLE, 2, "a default that is a number, a boolean, a string or a list");
    parameter.type = KVR_PARAM_LIST;
    lua_Integer count = 0;
    for (lua_pushnil(lua); lua_next(lua, 2) != 0; lua_pop(lua, 2)) {
      const bool is_text = lua_rawgeti(lua, 2, ++count) == LUA_TSTRING;
      luaL_argcheck(lua, is_text && parameter.text.size() < kMaxListBytes, 2, "a list has up to 128 KiB of strings");
      parameter.text.append(text_at(lua, -1)).push_back('\n');
    }
  }
}

Parameter declared(lua_State* lua) {
  const auto number_or = [lua](const char* name, double otherwise) {
    return push_member(lua, 3, name, LUA_TNUMBER) ? lua_tonumber(lua, -1) : otherwise;
  };
  Parameter parameter{.name = std::string(text_at(lua, 1)), .max = 1};
  read_default(lua, parameter);
  if (lua_isnil(lua, 3)) {
    lua_newtable(lua);
    lua_replace(lua, 3);
  }
  luaL_checktype(lua, 3, LUA_TTABLE);
  check_keys(lua, 3, parameter.type == KVR_PARAM_NUMBER ? "description, min, max, integer" : "description");
  if (push_member(lua, 3, "description", LUA_TSTRING)) parameter.description = text_at(lua, -1);
  if (parameter.type != KVR_PARAM_NUMBER) return parameter;
  const bool is_whole = push_member(lua, 3, "integer", LUA_TBOOLEAN) && lua_toboolean(lua, -1) != 0;
  if (is_whole) parameter.type = KVR_PARAM_INTEGER;
  parameter.min = number_or("min", -1e15);
  parameter.max = number_or("max", 1e15);
  if (!(parameter.min <= parameter.number && parameter.number <= parameter.max))
    raise(lua, "the default of '%s' is not between its min and its max", parameter.name.c_str());
  return parameter;
}

void push_value(lua_State* lua, const Parameter& parameter) {
  if (parameter.type == KVR_PARAM_FLAG) return push(lua, parameter.number != 0);
  if (parameter.type == KVR_PARAM_TEXT) return push(lua, std::string_view(parameter.text));
  if (parameter.type == KVR_PARAM_INTEGER) return push(lua, std::llround(parameter.number));
  if (parameter.type == KVR_PARAM_NUMBER) return push(lua, parameter.number);
  lua_newtable(lua);
  lua_Integer count = 0;
  for (std::string_view rest = parameter.text; !rest.empty(); rest.remove_prefix(rest.find('\n') + 1)) {
    push(lua, rest.substr(0, rest.find('\n')));
    lua_rawseti(lua, -2, ++count);
  }
}

int parameter(lua_State* lua) {
  auto& [all, is_open] = *static_cast<Parameters*>(lua_touserdata(lua, lua_upvalueindex(1)));
  lua_settop(lua, 3);
  auto known = std::ranges::find(all, text_at(lua, 1), &Parameter::name);
  if (known == all.end()) {
    if (!is_open) raise(lua, "declare the parameter '%s' at the top of the script", lua_tostring(lua, 1));
    if (all.size() == kMaxParameters) raise(lua, "a script may have 256 parameters");
    known = all.insert(known, declared(lua));
  }
  push_value(lua, *known);
  return 1;
}

}  // namespace

void add_parameter_function(lua_State* lua, Parameters& parameters) {
  lua_pushlightuserdata(lua, &parameters);
  lua_pushcclosure(lua, parameter, 1);
  lua_setglobal(lua, "parameter");
}

}  // namespace script
