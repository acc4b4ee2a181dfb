#pragma once

#include <string>

namespace kvroute {

// Makes the folder `path` with a working strategy named after it, in "c", "cpp" or "rust". Returns the shell commands
// that build and check it. Throws InputError, having changed nothing, if the name or the language is wrong or the
// folder has something in it.
std::string scaffold(const std::string& path, const std::string& language);

}  // namespace kvroute
