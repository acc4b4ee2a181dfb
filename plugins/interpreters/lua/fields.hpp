// The C ABI's structs and questions, under the same names. A flag is a boolean, since 0 is true in Lua, a constant is
// a word, and what is unknown is nil.
#pragma once

#include "objects.hpp"

namespace script {

void define_fields(lua_State* lua);

// Each pushes one new table.
void push_workers(lua_State* lua);
void push_placement(lua_State* lua, const kvr_placement& placement);
void push_progress(lua_State* lua, const kvr_progress& progress);
void push_plain_node(lua_State* lua, const kvr_node& node);

// From the two values on top: a worker, and a table of options or nil.
void read_decision(lua_State* lua, kvr_decision& decision);
// From the global of that name.
std::uint32_t read_if_none(lua_State* lua);

}  // namespace script
