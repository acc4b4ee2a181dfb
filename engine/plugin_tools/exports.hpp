#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

struct Export {
  std::string name;
  bool is_unique;  // A GNU-unique symbol, which keeps its library in memory for ever.
};

// The symbols that a 64-bit shared object defines for others. None if its section headers are missing or wrong.
std::vector<Export> exports_of(std::string_view elf);

}  // namespace kvroute
