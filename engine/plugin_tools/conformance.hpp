// What is asked of a plugin. These run in a child process.
#pragma once

#include "engine/plugin_tools/drill.hpp"

namespace kvroute {

struct Step {
  const char* name;
  std::string (*run)(const Subject& subject);  // Returns what it saw, or throws what is wrong.
  bool is_vital = false;                       // If it fails, the rest cannot run.
};

std::vector<Step> conformance_steps(const std::string& path);
// The step of the trial that a script fails if its filter works for no request at all.
inline constexpr const char* kFilterStep = "filtering";
// Other wrong answers pass here: the router survives those.
std::vector<Step> trial_steps();

}  // namespace kvroute
