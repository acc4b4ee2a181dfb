#include "patterns.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "budget.hpp"
#include "matcher.hpp"

namespace script {
namespace {

using Span = Matcher::Span;

// The third argument, from 0. It may lie beyond the text.
std::size_t start_in(lua_State* lua, std::string_view text) {
  const lua_Integer given = luaL_optinteger(lua, 3, 1);
  return static_cast<std::size_t>(given > 0 ? given - 1 : given == 0 ? 0 : std::max(std::ssize(text) + given, 0LL));
}

void push_span(lua_State* lua, std::string_view text, Span span) {
  if (span.is_position) return push(lua, span.begin + 1);
  push(lua, text.substr(span.begin, span.end - span.begin));
}

// The whole match stands in for a pattern without any.
int push_captures(lua_State* lua, std::string_view text, const Matcher& matcher, std::optional<Span> whole) {
  const std::vector<Span>& captures = matcher.captures();
  luaL_checkstack(lua, static_cast<int>(captures.size()) + 1, nullptr);
  for (const Span& capture : captures) push_span(lua, text, capture);
  if (!captures.empty() || !whole) return static_cast<int>(captures.size());
  push_span(lua, text, *whole);
  return 1;
}

int push_nothing(lua_State* lua) {
  lua_pushnil(lua);
  return 1;
}

int push_bounds(lua_State* lua, Span span) {
  push(lua, span.begin + 1);
  push(lua, span.end);
  return 2;
}

int find(lua_State* lua) {
  const std::string_view text = text_at(lua, 1), pattern = text_at(lua, 2);
  const std::size_t from = start_in(lua, text);
  if (from > text.size()) return push_nothing(lua);
  if (lua_toboolean(lua, 4) != 0 || pattern.find_first_of("^$*+?.([%-") == std::string_view::npos) {
    const void* found = memmem(text.data() + from, text.size() - from, pattern.data(), pattern.size());
    const std::size_t at = found != nullptr ? static_cast<const char*>(found) - text.data() : text.size();
    Budget::of(lua).spend(static_cast<double>(at - from + pattern.size()) / 8);
    return found != nullptr ? push_bounds(lua, {at, at + pattern.size()}) : push_nothing(lua);
  }
  Matcher matcher(lua, text, pattern, Matcher::Caret::anchors);
  const std::optional<Span> found = matcher.search(from);
  if (!found) return push_nothing(lua);
  const int bounds = push_bounds(lua, *found);
  return bounds + push_captures(lua, text, matcher, std::nullopt);
}

int match(lua_State* lua) {
  const std::string_view text = text_at(lua, 1);
  Matcher matcher(lua, text, text_at(lua, 2), Matcher::Caret::anchors);
  const std::size_t from = start_in(lua, text);
  const std::optional<Span> found = from > text.size() ? std::nullopt : matcher.search(from);
  return found ? push_captures(lua, text, matcher, found) : push_nothing(lua);
}

// Its upvalues are the text, the pattern, where to go on, and where the last match ended.
int next_match(lua_State* lua) {
  const std::string_view text = text_at(lua, lua_upvalueindex(1));
  const auto upvalue = [lua](int i) { return static_cast<std::size_t>(lua_tointeger(lua, lua_upvalueindex(i))); };
  Matcher matcher(lua, text, text_at(lua, lua_upvalueindex(2)), Matcher::Caret::literal);
  const std::optional<Span> found = matcher.search(upvalue(3), upvalue(4));
  if (!found) return 0;
  for (const int i : {3, 4}) {
    push(lua, found->end);
    lua_replace(lua, lua_upvalueindex(i));
  }
  return push_captures(lua, text, matcher, found);
}

int gmatch(lua_State* lua) {
  const std::size_t from = start_in(lua, text_at(lua, 1));
  text_at(lua, 2);
  lua_settop(lua, 2);
  push(lua, from);
  push(lua, std::string_view::npos);
  lua_pushcclosure(lua, next_match, 4);
  return 1;
}

void append(lua_State* lua, std::string& out, std::string_view piece) {
  Budget::of(lua).allow_text(static_cast<double>(out.size() + piece.size()));
  out += piece;
}

// With the captures on the stack from `first` on.
void append_template(lua_State* lua, std::string& out, std::string_view whole, int first) {
  std::string_view rest = text_at(lua, 3);
  Budget::of(lua).spend(static_cast<double>(rest.size()));
  for (std::size_t at = rest.find('%'); at != std::string_view::npos; at = rest.find('%')) {
    append(lua, out, rest.substr(0, at));
    const char mark = at + 1 < rest.size() ? rest[at + 1] : ' ';
    const bool is_capture = mark >= '1' && mark <= '9' && first + (mark - '1') <= lua_gettop(lua);
    if (!is_capture && mark != '0' && mark != '%') raise(lua, "'%%%c' is neither a capture nor '%%%%'", mark);
    append(lua, out, is_capture ? text_at(lua, first + (mark - '1')) : (mark == '0' ? whole : "%"));
    rest.remove_prefix(at + 2);
  }
  append(lua, out, rest);
}

void append_replacement(lua_State* lua, std::string& out, std::string_view text, const Matcher& matcher, Span span) {
  const std::string_view whole = text.substr(span.begin, span.end - span.begin);
  lua_settop(lua, 3);
  lua_pushvalue(lua, 3);
  const int count = push_captures(lua, text, matcher, span);
  if (lua_isstring(lua, 3) != 0) return append_template(lua, out, whole, 5);
  if (lua_isfunction(lua, 3)) {
    lua_call(lua, count, 1);
  } else {
    lua_settop(lua, 5);
    lua_gettable(lua, 3);
  }
  if (lua_toboolean(lua, -1) == 0) return append(lua, out, whole);
  if (lua_isstring(lua, -1) == 0) raise(lua, "a replacement must be a string, not a %s", luaL_typename(lua, -1));
  append(lua, out, text_at(lua, -1));
}

int gsub(lua_State* lua) {
  const std::string_view text = text_at(lua, 1);
  Matcher matcher(lua, text, text_at(lua, 2), Matcher::Caret::anchors);
  luaL_argexpected(lua, lua_isstring(lua, 3) != 0 || lua_istable(lua, 3) || lua_isfunction(lua, 3), 3,
                   "string/function/table");
  const lua_Integer most =
      std::min(luaL_optinteger(lua, 4, LUA_MAXINTEGER), matcher.is_anchored() ? 1 : LUA_MAXINTEGER);
  std::string out;
  std::size_t done = 0;
  lua_Integer count = 0;
  for (; count < most; ++count) {
    const std::optional<Span> found = matcher.search(done, count == 0 ? std::string_view::npos : done);
    if (!found) break;
    append(lua, out, text.substr(done, found->begin - done));
    append_replacement(lua, out, text, matcher, *found);
    done = found->end;
  }
  append(lua, out, text.substr(done));
  push(lua, std::string_view(out));
  push(lua, count);
  return 2;
}

}  // namespace

void add_pattern_functions(lua_State* lua) {
  constexpr std::array<luaL_Reg, 5> kFunctions = {
      {{"find", find}, {"match", match}, {"gmatch", gmatch}, {"gsub", gsub}}};
  luaL_setfuncs(lua, kFunctions.data(), 0);
}

}  // namespace script
