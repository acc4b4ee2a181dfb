// An attempt id names one attempt. vLLM copies this header onto the KV events that the attempt causes, and SGLang
// the body's session_id.
#pragma once

#include <fmt/core.h>

#include <charconv>

namespace kvroute {

inline constexpr std::string_view kAttemptIdHeader = "X-Session-ID";
inline constexpr std::string_view kAttemptIdPrefix = "kvroute-";

inline std::string attempt_id_text(std::uint64_t attempt_id) {
  return fmt::format("{}{:x}", kAttemptIdPrefix, attempt_id);
}

// 0 for a session that a client has named.
inline std::uint64_t attempt_id_in(std::string_view text) {
  std::uint64_t attempt_id = 0;
  if (text.starts_with(kAttemptIdPrefix))
    std::from_chars(text.begin() + kAttemptIdPrefix.size(), text.end(), attempt_id, 16);
  return attempt_id;
}

}  // namespace kvroute
