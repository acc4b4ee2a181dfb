#pragma once

#include <string>

namespace kvroute {

struct NewPlugin {
  std::string path;      // Of its folder, whose name it takes.
  std::string language;  // "lua", "c", "cpp" or "rust".
  std::string kind;      // "strategy", "filter" or "score".
  std::string from;      // A shipped plugin to copy in place of the kind's example, or empty.
};

// Makes a folder with a working plugin. Returns the shell commands that build and check it. Throws InputError, having
// changed nothing, if a field is wrong or the folder has something in it.
std::string scaffold(const NewPlugin& wanted);

}  // namespace kvroute
