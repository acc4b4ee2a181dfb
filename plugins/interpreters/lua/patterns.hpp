#pragma once

#include "values.hpp"

namespace script {

// Puts find, match, gmatch and gsub into the table on top. They answer as Lua's own do, which can backtrack for years
// inside one instruction. These spend steps as they go.
void add_pattern_functions(lua_State* lua);

}  // namespace script
