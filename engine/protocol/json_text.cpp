#include "engine/protocol/json_text.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/text.hpp"

namespace kvroute {

std::size_t string_end(std::string_view json, std::size_t quote) {
  for (;;) {
    quote = json.find('"', quote + 1);
    const std::size_t backslashes = quote - 1 - json.find_last_not_of('\\', quote - 1);
    if (backslashes % 2 == 0) return quote + 1;
  }
}

std::size_t member_end(std::string_view json, std::size_t at) {
  for (std::size_t depth = 0;;) {
    const char c = json[at];
    if (depth == 0 && (c == ',' || c == '}' || c == ']')) return at;
    if (c == '{' || c == '[') ++depth;
    if (c == '}' || c == ']') --depth;
    at = c == '"' ? string_end(json, at) : at + 1;
  }
}

std::string unquoted(std::string_view value) {
  if (!value.starts_with('"')) return "";
  if (value.find('\\') == std::string_view::npos) return std::string(value.substr(1, value.size() - 2));
  const Json text = try_parse_json(value);
  return text.is_string() ? text.get<std::string>() : "";
}

namespace {

std::vector<std::string_view> pieces_of(std::string_view json, char bracket, std::size_t most) {
  std::vector<std::string_view> pieces;
  json = trim(json);
  if (!json.starts_with(bracket)) return pieces;
  for (std::size_t start = 1; start < json.size() && pieces.size() < most;) {
    const std::size_t end = member_end(json, start);
    if (const std::string_view piece = trim(json.substr(start, end - start)); !piece.empty()) pieces.push_back(piece);
    start = end + 1;
  }
  return pieces;
}

}  // namespace

std::vector<JsonMember> members_of(std::string_view object) {
  std::vector<JsonMember> members;
  for (const std::string_view piece : pieces_of(object, '{', SIZE_MAX)) {
    const std::size_t key_end = string_end(piece, 0);
    members.push_back({unquoted(piece.substr(0, key_end)), trim(piece.substr(piece.find(':', key_end) + 1))});
  }
  return members;
}

std::vector<std::string_view> items_of(std::string_view list, std::size_t most) { return pieces_of(list, '[', most); }

std::string Splices::apply() {
  std::ranges::stable_sort(changes_, {}, [](const Change& each) { return each.part.data(); });
  std::string out;
  out.reserve(text_.size() + 64 * changes_.size());
  const char* copied = text_.data();
  for (const auto& [part, with] : changes_) {
    out.append(copied, part.begin()).append(with);
    copied = part.end();
  }
  out.append(copied, text_.end());
  return out;
}

}  // namespace kvroute
