#include "objects.hpp"

#include <algorithm>
#include <array>
#include <new>

namespace script {
namespace {

constexpr std::array kKindNames = {"request", "headers", "worker", "labels", "source", "KDN"};
constexpr std::size_t kMaxLabelsInCall = 64;  // The host keeps a column for each.

// An object's user values. The second has its headers or labels, and for those, their owner.
constexpr int kIdOrLists = 1, kPartner = 2;

const char* name_of(Kind kind) { return kKindNames.at(static_cast<std::size_t>(kind)); }

// Keys in the registry, which has a table of fields and one of objects for each kind.
const std::array<char, kKindNames.size()> kFieldsKeys{}, kObjectsKeys{};

void push_table(lua_State* lua, const std::array<char, kKindNames.size()>& keys, Kind kind) {
  const void* key = &keys.at(static_cast<std::size_t>(kind));
  if (lua_rawgetp(lua, LUA_REGISTRYINDEX, key) != LUA_TNIL) return;
  lua_pop(lua, 1);
  lua_newtable(lua);
  lua_pushvalue(lua, -1);
  lua_rawsetp(lua, LUA_REGISTRYINDEX, key);
}

Object& object_at(lua_State* lua, int position) { return *static_cast<Object*>(lua_touserdata(lua, position)); }

void check_current(lua_State* lua, const Object& object) {
  if (object.call != Call::of(lua).number)
    raise(lua, "this %s was kept from an earlier call, and is not one of this call's", name_of(object.kind));
}

void push_label(lua_State* lua, Call& call, std::uint32_t worker, std::string_view name) {
  auto known = std::ranges::find_if(call.labels, [name](const auto& each) { return each.first == name; });
  if (known == call.labels.end()) {
    if (call.labels.size() == kMaxLabelsInCall) raise(lua, "one call may read 64 different labels");
    known = call.labels.emplace(known, name, call.host->labels(call.context, {name.data(), name.size()}));
  }
  push(lua, known->second[worker]);
}

int read_name(lua_State* lua) {
  lua_getiuservalue(lua, 1, kPartner);
  const Object& owner = object_at(lua, -1);
  check_current(lua, owner);
  if (lua_type(lua, 2) != LUA_TSTRING) return 0;
  Call& call = Call::of(lua);
  const std::string_view name = text_at(lua, 2);
  if (owner.kind == Kind::worker) {
    push_label(lua, call, owner.index, name);
  } else {
    push(lua, call.host->header(call.context, {name.data(), name.size()}));
  }
  return 1;
}

void push_kept(lua_State* lua, const Field& field) {
  if (lua_getiuservalue(lua, 1, kIdOrLists) == LUA_TNIL) {
    lua_newtable(lua);
    lua_pushvalue(lua, -1);
    lua_setiuservalue(lua, 1, kIdOrLists);
  }
  if (lua_getfield(lua, -1, field.name) != LUA_TNIL) return;
  field.push(lua, Call::of(lua), 0);
  lua_pushvalue(lua, -1);
  lua_setfield(lua, -4, field.name);
}

// Its upvalue is the table of fields.
int read_field(lua_State* lua) {
  const Object& object = object_at(lua, 1);
  lua_pushvalue(lua, 2);
  lua_rawget(lua, lua_upvalueindex(1));
  const auto* field = static_cast<const Field*>(lua_touserdata(lua, -1));
  if (field == nullptr) {
    const char* name = luaL_tolstring(lua, 2, nullptr);
    if (object.kind == Kind::request || text_at(lua, -1) != "id")
      raise(lua, "a %s has no field '%s'", name_of(object.kind), name);
    lua_getiuservalue(lua, 1, kIdOrLists);
    return 1;
  }
  check_current(lua, object);
  if (field->is_kept) {
    push_kept(lua, *field);
  } else {
    field->push(lua, Call::of(lua), object.index);
  }
  return 1;
}

int write_field(lua_State* lua) {
  const Object& object = object_at(lua, 1);
  if (object.kind != Kind::worker || lua_type(lua, 2) != LUA_TSTRING || text_at(lua, 2) != "score")
    raise(lua, "the %s cannot be changed; keep your own values in a table", name_of(object.kind));
  check_current(lua, object);
  const Call& call = Call::of(lua);
  call.host->scores(call.context)[object.index] = luaL_checknumber(lua, 3);
  return 0;
}

int show(lua_State* lua) {
  if (lua_getiuservalue(lua, 1, kIdOrLists) != LUA_TSTRING) push(lua, name_of(object_at(lua, 1).kind));
  return 1;
}

Object& push_new(lua_State* lua, Kind kind) {
  Object& object = *new (lua_newuserdatauv(lua, sizeof(Object), kPartner)) Object{kind};
  if (luaL_newmetatable(lua, name_of(kind)) != 0) {
    push_table(lua, kFieldsKeys, kind);
    lua_pushcclosure(lua, kind == Kind::headers || kind == Kind::labels ? read_name : read_field, 1);
    lua_setfield(lua, -2, "__index");
    constexpr std::array<luaL_Reg, 3> kOthers = {{{"__newindex", write_field}, {"__tostring", show}}};
    luaL_setfuncs(lua, kOthers.data(), 0);
  }
  lua_setmetatable(lua, -2);
  return object;
}

// Pushes the one object for a slot. Returns whether it is new.
bool push_object(lua_State* lua, Kind kind, const kvr_node& node, std::uint32_t index) {
  push_table(lua, kObjectsKeys, kind);
  const bool is_new =
      lua_rawgeti(lua, -1, node.slot + 1) == LUA_TNIL || object_at(lua, -1).generation != node.generation;
  if (is_new) {
    lua_pop(lua, 1);
    push_new(lua, kind);
    lua_pushvalue(lua, -1);
    lua_rawseti(lua, -3, node.slot + 1);
  }
  lua_replace(lua, -2);
  object_at(lua, -1) = {kind, node.slot, node.generation, index, Call::of(lua).number};
  return is_new;
}

}  // namespace

void define(lua_State* lua, Kind kind, std::span<const Field> fields) {
  push_table(lua, kFieldsKeys, kind);
  for (const Field& field : fields) {
    lua_pushlightuserdata(lua, const_cast<Field*>(&field));
    lua_setfield(lua, -2, field.name);
  }
  lua_pop(lua, 1);
}

void push_request(lua_State* lua) {
  push_object(lua, Kind::request, {}, 0);
  lua_pushnil(lua);
  lua_setiuservalue(lua, -2, kIdOrLists);
}

void push_node(lua_State* lua, Kind kind, const kvr_node& node, std::uint32_t index) {
  if (!push_object(lua, kind, node, index)) return;
  push(lua, node.id);
  lua_setiuservalue(lua, -2, kIdOrLists);
}

void push_names(lua_State* lua, Kind kind) {
  if (lua_getiuservalue(lua, 1, kPartner) != LUA_TNIL) return;
  Object& names = push_new(lua, kind);
  names.slot = object_at(lua, 1).slot;
  lua_pushvalue(lua, 1);
  lua_setiuservalue(lua, -2, kPartner);
  lua_pushvalue(lua, -1);
  lua_setiuservalue(lua, 1, kPartner);
}

std::uint32_t index_at(lua_State* lua, int position, Kind kind, const char* what) {
  const auto* object = static_cast<const Object*>(lua_touserdata(lua, position));
  if (object == nullptr || object->kind != kind) {
    raise(lua, "%s must be a %s, not a %s", what, name_of(kind),
          object != nullptr ? name_of(object->kind) : luaL_typename(lua, position));
  }
  check_current(lua, *object);
  return object->index;
}

}  // namespace script
