#pragma once

#include <functional>
#include <variant>

#include "engine/protocol/api_error.hpp"

namespace kvroute {

// Whether a Content-Encoding header says that the body is compressed.
bool is_compressed(std::string_view encoding);

// Undoes gzip, deflate or zstd. `check_size` is asked as the result grows, and its error ends the work, so that a small
// body cannot expand without limit.
std::variant<std::string, ApiError> decompress(std::string_view body, std::string_view encoding,
                                               const std::function<std::optional<ApiError>(std::size_t)>& check_size);

}  // namespace kvroute
