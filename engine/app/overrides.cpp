#include "engine/app/overrides.hpp"

#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

void add_worker(const Setting& setting, Config& config) {
  WorkerSpec worker = config.pool_for("").worker_defaults;
  setting.url(worker.url);
  worker.id = default_id(worker.url);
  if (std::ranges::find(config.workers, worker.url, &WorkerSpec::url) != config.workers.end()) return;
  if (std::ranges::find(config.workers, worker.id, &WorkerSpec::id) != config.workers.end()) {
    setting.fail(fmt::format("the config already has a worker with the id \"{}\"", worker.id));
  }
  config.workers.push_back(std::move(worker));
}

void check_apart(std::string_view keys, const Url& one, const Url& other) {
  if (one == other && one.port != 0)
    throw InputError(fmt::format("{} are both {}; give each its own port", keys, one.authority()));
}

void settle_control_port(const Flags& flags, Config& config) {
  ControlConfig& control = config.control;
  if (!flags.allow_from.empty()) control.allow_from.clear();
  for (const std::string& range : flags.allow_from) {
    apply_text("--allow-from", range, [&](const Setting& s) { read_network(s, control.allow_from); });
  }
  // CacheRoute's nodes expect the port on every address, and naming their network says that they are elsewhere.
  if (equals_ignoring_case(config.strategy.name, "cacheroute") && !control.listen_given &&
      !std::ranges::all_of(control.allow_from, &Network::is_loopback)) {
    control.listen.host = "0.0.0.0";
  }
  check_apart("listen and control.listen", config.listen, control.listen);
  if (config.picker) {
    check_apart("listen and picker.listen", config.listen, config.picker->listen);
    check_apart("control.listen and picker.listen", control.listen, config.picker->listen);
  }
  if (!is_loopback_host(control.listen.host) && !control.token && control.allow_from.empty()) {
    throw InputError(
        fmt::format("the control port {} is not on loopback, and whoever can register there receives prompts; "
                    "set control.token_env or control.allow_from",
                    control.listen.authority()));
  }
}

}  // namespace

std::string config_path(const Flags& flags, const Environment& environment) {
  return std::string(flags.config.empty() ? variable(environment, "KVROUTE_CONFIG") : flags.config);
}

Config resolve_config(const Flags& flags, const Environment& environment) {
  const auto layer = [&](std::string_view name, std::string_view flag, std::string_view value,
                         const std::function<void(const Setting&)>& read) {
    value.empty() ? apply_text(name, variable(environment, name), read) : apply_text(flag, value, read);
  };

  const std::string path = config_path(flags, environment);
  if (flags.watch && (path.empty() || path == "-")) throw InputError("--watch needs a file; add --config FILE");
  Config config = path.empty() ? Config() : read_config(path, environment);
  apply_cacheroute_environment(environment, config);

  layer("KVROUTE_LISTEN", "--listen", flags.listen, [&](const Setting& s) { s.listen_address(config.listen); });
  layer("KVROUTE_CONTROL", "--control", flags.control, [&](const Setting& s) {
    s.listen_address(config.control.listen);
    config.control.listen_given = true;
  });
  layer("KVROUTE_THREADS", "--threads", flags.threads,
        [&](const Setting& s) { s.integer(config.threads, 1, kMaxThreads); });
  layer("KVROUTE_LOG_LEVEL", "--log-level", flags.log_level,
        [&](const Setting& s) { read_log_level(s, config.log.level); });
  layer("KVROUTE_LOG_FORMAT", "--log-format", flags.log_format,
        [&](const Setting& s) { s.either(config.log.json, "json", "text"); });
  config.log.access = config.log.access || flags.access_log;
  config.watch = flags.watch;
  config.record_file = flags.record;

  std::string_view strategy = flags.cacheroute ? std::string_view("cacheroute") : flags.strategy;
  if (strategy.empty()) strategy = variable(environment, "KVROUTE_STRATEGY");
  if (strategy.empty()) strategy = variable(environment, "SCHEDULER_STRATEGY");
  // The file's parameters belong to the file's strategy. Its stages are rules of their own, and stay.
  if (strategy = trim(strategy); !strategy.empty() && !equals_ignoring_case(strategy, config.strategy.name))
    config.strategy = {.name = std::string(strategy), .with = config.strategy.with};
  apply_cacheroute_parameters(environment, flags.cacheroute_parameters, config);

  config.plugin_dirs.insert(config.plugin_dirs.begin(), flags.plugin_dirs.begin(), flags.plugin_dirs.end());
  for (const std::string& url : flags.workers) {
    const Json value = url;
    add_worker(Setting(value, "--worker"), config);
  }
  settle_control_port(flags, config);
  return config;
}

}  // namespace kvroute
