// Reads a list of clients' keys as people write one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

struct KeyList {
  std::vector<std::string> keys;  // Of the lines that are sound.
  std::string problem;            // Of the first that is not. It quotes nothing of the line.
};

// A key on each line, perhaps with quotes, a comma and a comment; or a YAML or JSON list.
KeyList read_key_file(std::string_view text);
// The same with commas between the keys.
KeyList read_key_variable(std::string_view text);

}  // namespace kvroute
