#pragma once

#include <string>

#include "base/json.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxDocumentBytes = 16 << 20;

// Reads a JSON or YAML file, or standard input for "-". An empty one is null. Throws InputError with the file and line.
Json read_document(const std::string& path, RepeatedKeys repeated);
// The same for text in hand. `name` is for messages, and its ending decides the format before the content does.
Json parse_document(const std::string& text, const std::string& name, RepeatedKeys repeated);

}  // namespace kvroute
