#include "services.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "budget.hpp"
#include "objects.hpp"

namespace script {
namespace {

double host_time_s(lua_State* lua) {
  const kvr_host* host = Call::of(lua).host;
  return host != nullptr ? host->now_s(host) : 0;
}

int now_s(lua_State* lua) {
  push(lua, host_time_s(lua));
  return 1;
}

int random_number(lua_State* lua) {
  const kvr_host* host = Call::of(lua).host;
  const std::uint64_t bits = host != nullptr ? host->random(host) : 0;
  if (lua_gettop(lua) == 0) {
    push(lua, std::ldexp(static_cast<double>(bits >> 11U), -53));
    return 1;
  }
  const int last = std::min(lua_gettop(lua), 2);
  const lua_Integer low = last == 2 ? luaL_checkinteger(lua, 1) : 1, high = luaL_checkinteger(lua, last);
  const bool is_any = last == 1 && high == 0;
  luaL_argcheck(lua, low <= high || is_any, last, "interval is empty");
  const std::uint64_t count = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low) + 1;  // 0 for all.
  push(lua, static_cast<std::uint64_t>(low) + (count == 0 ? bits : bits % count));
  return 1;
}

// Its upvalues are the present ten seconds, and the lines in them.
int print(lua_State* lua) {
  constexpr lua_Integer kLinesInPeriod = 20;
  constexpr std::size_t kLineBytes = 1024;
  const double period = std::floor(host_time_s(lua) / 10);
  const lua_Integer lines =
      lua_tonumber(lua, lua_upvalueindex(1)) == period ? lua_tointeger(lua, lua_upvalueindex(2)) : 0;
  const kvr_host* host = Call::of(lua).host;
  if (host == nullptr || lines == kLinesInPeriod) return 0;
  push(lua, period);
  lua_replace(lua, lua_upvalueindex(1));
  push(lua, lines + 1);
  lua_replace(lua, lua_upvalueindex(2));
  std::string line;
  for (int i = 1; i <= lua_gettop(lua) && line.size() < kLineBytes; ++i, lua_pop(lua, 1))
    line.append(i == 1 ? "" : " ").append(luaL_tolstring(lua, i, nullptr));
  host->log(host, KVR_LOG_INFO, {line.data(), std::min(line.size(), kLineBytes)});
  return 0;
}

// As kvr::Context::best: ties go to the fewest in flight and then take turns, and operators see the scores.
int lowest(lua_State* lua) {
  luaL_checktype(lua, 1, LUA_TTABLE);
  luaL_checktype(lua, 2, LUA_TFUNCTION);
  lua_settop(lua, 3);  // The best so far.
  const Call& call = Call::of(lua);
  if (call.candidates == nullptr) raise(lua, "lowest needs a request");
  Budget& budget = Budget::of(lua);
  double* scores = call.host->scores(call.context);
  const lua_Unsigned count = lua_rawlen(lua, 1);
  std::pair<double, std::uint32_t> best;
  for (lua_Unsigned seen = 0; seen < count; ++seen, lua_settop(lua, 3)) {
    budget.spend(2);
    lua_rawgeti(lua, 1, static_cast<lua_Integer>((call.candidates->placements + seen) % count + 1));
    const std::uint32_t index = index_at(lua, 4, Kind::worker, "each entry of the list");
    lua_pushvalue(lua, 2);
    lua_pushvalue(lua, 4);
    lua_call(lua, 1, 1);
    if (lua_type(lua, 5) != LUA_TNUMBER) raise(lua, "a score must be a number, not a %s", luaL_typename(lua, 5));
    scores[index] = lua_tonumber(lua, 5);
    if (std::isnan(scores[index])) raise(lua, "a score must be a number, not NaN");
    const std::pair rank(scores[index], call.candidates->workers[index]->inflight);
    if (seen != 0 && rank >= best) continue;
    best = rank;
    lua_copy(lua, 4, 3);
  }
  return 1;
}

}  // namespace

void add_services(lua_State* lua) {
  lua_register(lua, "now_s", now_s);
  lua_register(lua, "lowest", lowest);
  push(lua, 0.0);
  push(lua, 0);
  lua_pushcclosure(lua, print, 2);
  lua_setglobal(lua, "print");
  lua_getglobal(lua, "math");
  lua_pushcfunction(lua, random_number);
  lua_setfield(lua, -2, "random");
  lua_pop(lua, 1);
}

}  // namespace script
