// The request and the nodes, as a script holds them. They are views: each field is asked of the host when it is read.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "values.hpp"

namespace script {

// What the host has passed to the call that is under way.
struct Call {
  static Call& of(lua_State* lua) { return **static_cast<Call**>(lua_getextraspace(lua)); }

  const kvr_host* host = nullptr;              // Null while a script is only being read for its descriptor.
  const kvr_candidates* candidates = nullptr;  // Null unless the call is about a request, as is the next.
  kvr_context* context = nullptr;
  std::uint32_t leg = KVR_LEG_REPLY;
  std::uint64_t number = 0;
  std::vector<std::pair<std::string, const kvr_str*>> labels;  // Those that it has read.
};

enum class Kind : std::uint8_t { request, headers, worker, labels, source, kdn };

// All userdata are these. A node has one for as long as it is in the fleet, so it can be compared and be a key.
struct Object {
  Kind kind;
  std::uint32_t slot = 0, generation = 0;
  std::uint32_t index = 0;  // Among the candidates of the call with this number.
  std::uint64_t call = 0;
};

// Pushes the field of the object with this index.
struct Field {
  const char* name;
  void (*push)(lua_State* lua, Call& call, std::uint32_t index);
  bool is_kept = false;  // A list of the request's, which is made once in a call.
};

// Call it once for each kind but the headers and the labels, with fields that outlive the state. It may be called again
// to add more.
void define(lua_State* lua, Kind kind, std::span<const Field> fields);

void push_request(lua_State* lua);
void push_node(lua_State* lua, Kind kind, const kvr_node& node, std::uint32_t index);
// For the request or the worker that is the first argument.
void push_names(lua_State* lua, Kind kind);
// The index of the candidate at `position` on the stack. Anything else is an error, in which `what` is the subject.
std::uint32_t index_at(lua_State* lua, int position, Kind kind, const char* what);

}  // namespace script
