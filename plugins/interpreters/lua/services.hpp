#pragma once

#include "values.hpp"

namespace script {

// Adds the globals now_s, print and lowest, and math.random. Time and chance are the host's.
void add_services(lua_State* lua);

}  // namespace script
