#include "order.hpp"

#include <algorithm>
#include <climits>
#include <list>
#include <numeric>
#include <tuple>
#include <vector>

#include "budget.hpp"
#include "objects.hpp"

namespace script {
namespace {

// The type, the number and the text. A long double holds every integer.
using Key = std::tuple<int, long double, std::string_view>;

Key key_at(lua_State* lua, int index) {
  const int type = lua_type(lua, index);
  const std::string_view text = type == LUA_TSTRING ? text_at(lua, index) : "";
  Budget::of(lua).spend(2 + static_cast<double>(text.size()) / 32);
  if (type == LUA_TSTRING) return {type, 0, text};
  if (type == LUA_TBOOLEAN) return {type, lua_toboolean(lua, index), ""};
  if (lua_isinteger(lua, index) != 0) return {type, lua_tointeger(lua, index), ""};
  if (type == LUA_TNUMBER) return {type, lua_tonumber(lua, index), ""};
  const auto* object = static_cast<const Object*>(lua_touserdata(lua, index));
  if (object == nullptr) raise(lua, "a key that is a %s has no order; use an id as the key", lua_typename(lua, type));
  return {type + static_cast<int>(object->kind), (std::uint64_t{object->slot} << 32U) + object->generation, ""};
}

// Its upvalues are the table, its keys in order, and how many of those it has been through.
int next_pair(lua_State* lua) {
  for (lua_Integer i = lua_tointeger(lua, lua_upvalueindex(3)) + 1;
       lua_rawgeti(lua, lua_upvalueindex(2), i) != LUA_TNIL; ++i) {
    push(lua, i);
    lua_replace(lua, lua_upvalueindex(3));
    lua_pushvalue(lua, -1);
    if (lua_rawget(lua, lua_upvalueindex(1)) != LUA_TNIL) return 2;
    lua_pop(lua, 2);
  }
  return 1;
}

}  // namespace

int ordered_pairs(lua_State* lua) {
  luaL_checktype(lua, 1, LUA_TTABLE);
  lua_settop(lua, 1);
  lua_newtable(lua);
  std::vector<std::pair<Key, lua_Integer>> keys;
  for (lua_pushnil(lua); lua_next(lua, 1) != 0; lua_rawseti(lua, 2, keys.back().second)) {
    keys.emplace_back(key_at(lua, -2), keys.size() + 1);
    lua_copy(lua, -2, -1);
  }
  Budget::of(lua).spend(4 * static_cast<double>(keys.size()));
  std::ranges::sort(keys);
  lua_createtable(lua, static_cast<int>(keys.size()), 0);
  for (lua_Integer i = 0; const auto& [key, position] : keys) {
    lua_rawgeti(lua, 2, position);
    lua_rawseti(lua, 3, ++i);
  }
  lua_remove(lua, 2);
  push(lua, 0);
  lua_pushcclosure(lua, next_pair, 3);
  return 1;
}

int ordered_next(lua_State* lua) {
  luaL_checktype(lua, 1, LUA_TTABLE);
  lua_settop(lua, 2);
  const Key after = lua_isnil(lua, 2) ? Key(LUA_TNIL, 0, "") : key_at(lua, 2);
  Key least(INT_MAX, 0, "");
  lua_settop(lua, 4);
  for (lua_pushnil(lua); lua_next(lua, 1) != 0; lua_pop(lua, 1)) {
    const Key key = key_at(lua, -2);
    if (key <= after || least < key) continue;
    least = key;
    lua_copy(lua, -2, 3);
    lua_copy(lua, -1, 4);
  }
  return lua_isnil(lua, 4) ? 1 : 2;
}

// A list's merge sort stays within its bounds whatever the script's comparison answers.
int stable_sort(lua_State* lua) {
  luaL_checktype(lua, 1, LUA_TTABLE);
  if (!lua_isnoneornil(lua, 2)) luaL_checktype(lua, 2, LUA_TFUNCTION);
  lua_settop(lua, 2);
  Budget& budget = Budget::of(lua);
  const lua_Unsigned size = lua_rawlen(lua, 1);
  budget.spend(4 * static_cast<double>(size));
  std::list<lua_Integer> order(size);
  std::iota(order.begin(), order.end(), 1);
  lua_createtable(lua, static_cast<int>(size), 0);
  for (const lua_Integer i : order) {
    lua_rawgeti(lua, 1, i);
    lua_rawseti(lua, 3, i);
  }
  order.sort([&](lua_Integer left, lua_Integer right) {
    budget.spend(2);
    lua_settop(lua, 3);
    lua_pushvalue(lua, 2);
    lua_rawgeti(lua, 3, left);
    lua_rawgeti(lua, 3, right);
    if (lua_isnil(lua, 2)) return lua_compare(lua, -2, -1, LUA_OPLT) != 0;
    lua_call(lua, 2, 1);
    return lua_toboolean(lua, -1) != 0;
  });
  for (lua_Integer i = 0; const lua_Integer position : order) {
    lua_rawgeti(lua, 3, position);
    lua_rawseti(lua, 1, ++i);
  }
  return 0;
}

}  // namespace script
