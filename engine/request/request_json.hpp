// Parsing a client's body, for this folder alone.
#pragma once

#include <simdjson.h>

#include <optional>

#include "engine/request/api_error.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxBodyDepth = 256;

// A parsed body. Small ones share their thread's parser, so only one may live on a thread at a time.
class RequestJson {
 public:
  explicit RequestJson(const std::string& body);

  // If set, there is no root.
  const std::optional<ApiError>& error() const { return error_; }
  simdjson::dom::object root() const { return root_; }

 private:
  simdjson::dom::parser own_parser_;
  simdjson::dom::object root_;
  std::optional<ApiError> error_;
};

// Empty unless `value` is a string.
inline std::string_view text_of(simdjson::dom::element value) {
  return value.is_string() ? value.get_string().value_unsafe() : std::string_view();
}

}  // namespace kvroute
