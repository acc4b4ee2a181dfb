// A stamp names one attempt. vLLM copies this header onto the KV events that the attempt causes.
#pragma once

#include <fmt/core.h>

#include <charconv>

namespace kvroute {

inline constexpr std::string_view kStampHeader = "X-Session-ID";
inline constexpr std::string_view kStampPrefix = "kvroute-";

inline std::string stamp_text(std::uint64_t stamp) { return fmt::format("{}{:x}", kStampPrefix, stamp); }

// 0 for a session that a client has named.
inline std::uint64_t stamp_in(std::string_view text) {
  std::uint64_t stamp = 0;
  if (text.starts_with(kStampPrefix)) std::from_chars(text.begin() + kStampPrefix.size(), text.end(), stamp, 16);
  return stamp;
}

}  // namespace kvroute
