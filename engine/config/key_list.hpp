// Reads a list of clients' keys as people write one.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/tenancy/client_key.hpp"

namespace kvroute {

inline constexpr std::string_view kHashedKeyStart = "sha256:";
inline constexpr std::size_t kMaxKeyNameBytes = 128;

struct KeyList {
  std::vector<ClientKey> keys;  // Of the lines that are sound.
  std::string problem;          // Of the first that is not. It quotes nothing of the line.
};

// Of a date in UTC, which stands for its start, or of a time such as 2030-06-30T12:00:00Z.
std::optional<double> parse_expiry(std::string_view text);

// A key or its hash on each line, perhaps with name= and expires=, quotes, a comma and a comment; or a YAML or JSON
// list.
KeyList read_key_file(std::string_view text);
// The same with commas between the keys.
KeyList read_key_variable(std::string_view text);

}  // namespace kvroute
