// In Lua's own pairs, next and table.sort, the order depends on addresses and on the clock. In these it is the same in
// every run: keys come in ascending order, and the sort is stable.
#pragma once

#include "values.hpp"

namespace script {

int ordered_pairs(lua_State* lua);
int ordered_next(lua_State* lua);
int stable_sort(lua_State* lua);

}  // namespace script
