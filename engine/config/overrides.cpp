#include "engine/config/overrides.hpp"

#include <nlohmann/json.hpp>

#include "engine/base/input_error.hpp"
#include "engine/config/sections.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {
namespace {

// Passes `text` to `read` as a setting called `name`, unless it is blank.
template <class Read>
void apply(std::string_view name, std::string_view text, Read read) {
  if (trim(text).empty()) return;
  const Json value = text;
  read(Setting(value, std::string(name)));
}

// The file's parameters belong to the file's strategy.
void choose_strategy(std::string_view name, StrategyChoice& choice) {
  name = trim(name);
  if (!name.empty() && !equals_ignoring_case(name, choice.name)) choice = {std::string(name)};
}

void add_worker(const Setting& setting, Config& config) {
  WorkerSpec worker;
  setting.url(worker.url);
  worker.id = default_id(worker.url);
  if (std::ranges::find(config.workers, worker.url, &WorkerSpec::url) != config.workers.end()) return;
  if (std::ranges::find(config.workers, worker.id, &WorkerSpec::id) != config.workers.end()) {
    setting.fail(fmt::format("the config already has a worker with the id \"{}\"", worker.id));
  }
  config.workers.push_back(std::move(worker));
}

}  // namespace

Config resolve_config(const Flags& flags, const Environment& environment) {
  const auto variable = [&](std::string_view name) {
    const auto found = environment.find(name);
    return found == environment.end() ? std::string_view() : trim(found->second);
  };
  const auto layer = [&](std::string_view name, std::string_view flag, std::string_view value, auto read) {
    value.empty() ? apply(name, variable(name), read) : apply(flag, value, read);
  };

  const std::string path(flags.config.empty() ? variable("KVROUTE_CONFIG") : flags.config);
  Config config = path.empty() ? Config() : read_config(path, environment);

  layer("KVROUTE_LISTEN", "--listen", flags.listen, [&](const Setting& s) { s.listen_address(config.listen); });
  layer("KVROUTE_CONTROL", "--control", flags.control,
        [&](const Setting& s) { s.listen_address(config.control.listen); });
  layer("KVROUTE_THREADS", "--threads", flags.threads,
        [&](const Setting& s) { s.integer(config.threads, 1, kMaxThreads); });
  layer("KVROUTE_LOG_LEVEL", "--log-level", flags.log_level,
        [&](const Setting& s) { read_log_level(s, config.log_level); });

  std::string_view strategy = flags.cacheroute ? std::string_view("cacheroute") : flags.strategy;
  if (strategy.empty()) strategy = variable("KVROUTE_STRATEGY");
  choose_strategy(strategy, config.strategy);

  config.plugin_dirs.insert(config.plugin_dirs.begin(), flags.plugin_dirs.begin(), flags.plugin_dirs.end());
  for (const std::string& url : flags.workers) {
    const Json value = url;
    add_worker(Setting(value, "--worker"), config);
  }
  if (config.listen == config.control.listen && config.listen.port != 0) {
    throw InputError(
        fmt::format("listen and control.listen are both {}; give each its own port", config.listen.authority()));
  }
  if (!is_loopback_host(config.control.listen.host) && !config.control.token && config.control.allow_from.empty()) {
    throw InputError(
        fmt::format("the control port {} is not on loopback, and whoever can register there receives prompts; "
                    "set control.token_env or control.allow_from",
                    config.control.listen.authority()));
  }
  return config;
}

}  // namespace kvroute
