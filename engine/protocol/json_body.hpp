// Parsing the JSON of requests and replies, for this folder alone.
#pragma once

#include <simdjson.h>

#include <algorithm>
#include <optional>

#include "engine/protocol/api_error.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxBodyDepth = 256;

// A value that may be absent. Asking an absent value, or one that is no object, for a member gives an absent one.
using JsonValue = simdjson::simdjson_result<simdjson::dom::element>;

inline JsonValue present(simdjson::dom::element value) { return {simdjson::dom::element(value)}; }
inline bool is_given(const JsonValue& value) { return value.error() == simdjson::SUCCESS && !value.is_null(); }
inline JsonValue either(const JsonValue& first, const JsonValue& second) { return is_given(first) ? first : second; }

// Empty unless `value` is a string.
inline std::string_view text_of(simdjson::dom::element value) {
  return value.is_string() ? value.get_string().value_unsafe() : std::string_view();
}
inline std::string_view text_of(const JsonValue& value) {
  return value.is_string() ? value.get_string().value_unsafe() : std::string_view();
}

inline bool is_true(const JsonValue& value) { return value.is_bool() && value.get_bool().value_unsafe(); }

// Null, or an empty string or list.
inline bool is_empty(simdjson::dom::element value) {
  return value.is_null() || (value.is_string() && text_of(value).empty()) ||
         (value.is_array() && value.get_array().value_unsafe().size() == 0);
}

inline std::optional<std::uint32_t> count_of(const JsonValue& value) {
  std::uint64_t count = 0;
  if (value.get(count) != simdjson::SUCCESS || count > INT32_MAX) return std::nullopt;
  return static_cast<std::uint32_t>(count);
}

// Visits nothing unless `list` is an array.
template <class Visit>
void for_each_item(const JsonValue& list, Visit visit) {
  if (!list.is_array()) return;
  const simdjson::dom::array items = list.get_array().value_unsafe();
  for (const simdjson::dom::element item : items) visit(present(item));
}

inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// A parsed body. Small ones share their thread's parser, so only one may live on a thread at a time.
class JsonBody {
 public:
  explicit JsonBody(const std::string& body);

  // About how much memory a large body takes while it is parsed; 0 for a small one.
  static std::size_t bytes_to_parse(std::string_view body);

  // If set, there is no root.
  const std::optional<ApiError>& error() const { return error_; }
  simdjson::dom::object members() const { return root_.get_object().value_unsafe(); }
  JsonValue root() const { return present(root_); }

 private:
  simdjson::dom::parser own_parser_;
  simdjson::dom::element root_;
  std::optional<ApiError> error_;
};

}  // namespace kvroute
