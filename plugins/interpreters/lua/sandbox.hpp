#pragma once

#include "values.hpp"

namespace script {

// Gives a new state the part of Lua's library that reaches nothing outside it, and stays within its Budget.
void open_sandbox(lua_State* lua);

}  // namespace script
