// JSON that loses nothing: keys keep their order, and integers their digits, however many.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

// An integer beyond 64 bits is held as a binary value with its decimal digits. Write with to_text, never dump().
using Json = nlohmann::ordered_json;

inline constexpr std::size_t kMaxJsonDepth = 128;

class JsonError : public std::runtime_error {
 public:
  JsonError(const std::string& message, std::size_t at) : std::runtime_error(message), offset(at) {}
  std::size_t offset;  // Of the byte at fault.
};

enum class RepeatedKeys { last_wins, refuse };

// Throws JsonError. Accepts a BOM, and NaN and Infinity as Python writes them.
Json parse_json(std::string_view text, RepeatedKeys repeated = RepeatedKeys::last_wins,
                std::size_t max_depth = kMaxJsonDepth);
// The same, with a discarded value in place of the exception.
Json try_parse_json(std::string_view text);

// The member `key`, or null if it is absent or `value` is no object.
const Json& member(const Json& value, std::string_view key);

// The member `key`, or empty if it is no string.
std::string text_at(const Json& value, std::string_view key);
// The object `base` with the members of `patch` over it, in linear time.
Json merged(Json base, const Json& patch);

// From an optional minus sign and decimal digits without leading zeros.
Json integer_from_digits(std::string_view digits);
// The reverse; nothing for any value that is not an integer.
std::optional<std::string> integer_digits(const Json& value);

// Compact, with numbers spelled as Python spells them. Bytes that are not UTF-8 become U+FFFD.
std::string to_text(const Json& value);
// The same with keys sorted by code point at every depth.
std::string to_sorted_text(const Json& value);
// The same as to_text, indented for people.
std::string to_pretty_text(const Json& value);

// Appends `text` as the inside of a JSON string.
void append_escaped(std::string& out, std::string_view text);
std::string json_string(std::string_view text);

}  // namespace kvroute
