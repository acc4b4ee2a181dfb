#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/cli/commands.hpp"
#include "engine/plugin_host/catalog.hpp"
#include "engine/plugin_tools/child.hpp"
#include "engine/plugin_tools/scaffold.hpp"

namespace kvroute {
namespace {

std::string text_or_empty(const char* text) { return text == nullptr ? "" : printable(text); }

std::string default_value(const kvr_param& parameter) {
  if (parameter.type == KVR_PARAM_TEXT) return json_string(text_or_empty(parameter.default_text));
  if (parameter.type == KVR_PARAM_LIST)
    return printable(to_text(split(parameter.default_text == nullptr ? "" : parameter.default_text, '\n')));
  if (parameter.type == KVR_PARAM_FLAG) return parameter.default_number != 0 ? "true" : "false";
  return fmt::format("{}", parameter.default_number);
}

}  // namespace

int list_plugins(const Flags& flags) {
  int status = 0;
  std::string strategies, stages;
  for (const auto& [name, path] : Catalog(resolve_config(flags, process_environment()).plugin_dirs).files()) {
    try {
      PluginFile file = PluginFile::read(path);
      if (const auto failure = trial_failure({&file, 1}, {name}, PluginConfig().watchdog); failure && failure->fatal)
        throw InputError(failure->detail);
      const Library library(std::move(file));
      std::string& text = library.is_strategy() ? strategies : stages;
      text += fmt::format("{}{}: {}\n", name, library.is_strategy() ? "" : " (a stage, for strategy.with)",
                          text_or_empty(library.descriptor().description));
      for (const kvr_param& parameter : library.parameters()) {
        text += fmt::format("  {:<34} {}\n", fmt::format("{} = {}", parameter.name, default_value(parameter)),
                            text_or_empty(parameter.description));
      }
    } catch (const InputError& error) {
      fmt::print(stderr, "kvroute: {}\n", error.what());
      status = 1;
    }
  }
  fmt::print("{}{}", strategies, stages);
  return status;
}

int new_plugin(const PluginFlags& flags) {
  fmt::print("Made {}. Next:\n\n{}", flags.path, scaffold({flags.path, flags.language, flags.kind, flags.from}));
  return 0;
}

int check_plugin(const PluginFlags& flags) {
  if (!try_parse_json(flags.config).is_object())
    throw InputError(R"(--config: must be a JSON object, such as {"a": 1})");
  const StrategyChoice choice{std::filesystem::path(flags.path).stem(), flags.config};
  const bool passed =
      run_in_child(PluginFile::read(flags.path), choice, Suite::conformance, from_seconds(flags.timeout_s),
                   [](const StepResult& result) {
                     fmt::print("{:<5} {:<24} {}\n", result.passed ? "ok" : "FAIL", result.step, result.detail);
                     std::fflush(stdout);
                   });
  fmt::print("{} {}\n", flags.path, passed ? "passed" : "failed");
  return passed ? 0 : 1;
}

}  // namespace kvroute
