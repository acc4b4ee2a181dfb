// Runs a plugin in a child process, where it may crash or hang without harm.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "base/time.hpp"
#include "engine/plugin_host/choice.hpp"
#include "engine/plugin_host/plugin_file.hpp"

namespace kvroute {

// The only argument with which the kvroute program is such a child.
inline constexpr std::string_view kChildArgument = "--run-plugin-steps";

enum class Suite {
  trial,        // Whether it can be loaded and used without a crash or a hang. Takes milliseconds.
  conformance,  // All of `kvroute plugin check`.
};

struct StepResult {
  std::string step;
  bool passed = false;
  std::string detail;
  bool fatal = false;  // It crashed or hung.
};

// Blocks until the suite has ended, and returns whether every step passed. A call that takes `timeout` is a hang.
// Throws std::runtime_error if no child can be started.
bool run_in_child(const PluginFile& file, const StrategyChoice& choice, Suite suite, Duration timeout,
                  const std::function<void(const StepResult&)>& report);

// The first step of the trial that failed, if one did.
// Each of the choice's `files` is tried alone. The detail names the plugin and the step, and a fatal failure comes
// first. Unless the choice `serves`, a filter that always fails does no harm.
std::optional<StepResult> trial_failure(std::span<const PluginFile> files, const StrategyChoice& choice,
                                        Duration timeout, bool serves = true);

// The child's side. It does not return.
[[noreturn]] void run_as_child();

}  // namespace kvroute
