// Reads and edits JSON as text, so that every other byte stays. The JSON must be valid, since nothing here checks it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

inline constexpr std::string_view kJsonSpace = " \t\r\n";

// Just after the string that opens at `quote`.
std::size_t string_end(std::string_view json, std::size_t quote);
// The comma or closing bracket that ends the member or item which starts at `at`.
std::size_t member_end(std::string_view json, std::size_t at);
// What a string says, which may be written with escapes. Empty for any other value.
std::string unquoted(std::string_view value);

struct JsonMember {
  std::string key;
  std::string_view value;
};
// Both are empty for a value of another type.
std::vector<JsonMember> members_of(std::string_view object);
std::vector<std::string_view> items_of(std::string_view list, std::size_t most = SIZE_MAX);

// Changes to parts of one text, in any order. No two may overlap.
class Splices {
 public:
  explicit Splices(std::string_view text) : text_(text) {}

  void replace(std::string_view part, std::string with) { changes_.push_back({part, std::move(with)}); }
  // Just inside the opening quote or bracket of `value`.
  void put_first(std::string_view value, std::string text) { replace(value.substr(1, 0), std::move(text)); }
  bool empty() const { return changes_.empty(); }
  std::string apply();

 private:
  struct Change {
    std::string_view part;
    std::string with;
  };

  std::string_view text_;
  std::vector<Change> changes_;
};

}  // namespace kvroute
