// The limit of a reply's length, and what engines say when a request does not fit their context.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kvroute {

// The JSON object `body` with each of its limits at `most` or below, and with what must stay under them lowered too.
// Every other byte stays.
std::string with_reply_limit(std::string_view body, std::uint32_t most);

struct TooLong {
  std::optional<std::uint32_t> prompt_tokens;  // If the engine gives their exact count.
  bool counts_reply = false;                   // The limit of the reply is part of the cause.
};
// Nothing unless `error`, which is a body or an event, refuses a request for its length.
std::optional<TooLong> read_too_long(std::string_view error);

}  // namespace kvroute
