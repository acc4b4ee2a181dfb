#pragma once

#include <optional>
#include <string_view>

namespace kvroute {

struct StringEnd {
  std::size_t size = 0;     // Up to its closing quote.
  bool is_standard = true;  // It has no escapes but \" \\ \n \r and \t. Any others have not been checked.
  bool is_ascii = true;
  bool operator==(const StringEnd&) const = default;
};

// Of the JSON string whose content starts `text`. Nothing if it has no end, or holds a control character.
std::optional<StringEnd> find_string_end(std::string_view text);
// The bytes before its first escape of another kind, or before its end. The string must have an end.
std::size_t standard_length(std::string_view text);
// What find_string_end does on a processor without AVX2.
std::optional<StringEnd> find_string_end_portably(std::string_view text);

}  // namespace kvroute
