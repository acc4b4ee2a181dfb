#include <filesystem>

#include "base/input_error.hpp"
#include "engine/app/reloader.hpp"
#include "engine/app/server.hpp"
#include "engine/cli/commands.hpp"
#include "engine/io/threads.hpp"
#include "engine/plugin_host/crash_report.hpp"

namespace kvroute {
namespace {

// Whatever the log level, since scripts read the ports from this line.
void announce(const Server& server, const Config& config) {
  const std::optional<Url> picker = server.picker_address();
  const std::string line =
      fmt::format("serving on {}, control on {}, {}strategy {}, {} workers, {} KDNs", server.data_address().text(),
                  server.control_address().text(), picker ? "picker on " + picker->authority() + ", " : "",
                  config.router_settings().pools.front().strategy.name, config.workers.size(), config.kdns.size());
  config.log.json ? log::write_now(log::Level::info, line) : fmt::print(stderr, "kvroute: {}\n", line);
}

// A second signal cuts it short.
void stop_gently(Server& server) {
  const auto waits_until = [](Time deadline) {
    return io::now() < deadline && !io::wait_for_stop_signal(std::chrono::milliseconds(10), [] {});
  };
  const Timeouts timeouts = server.timeouts();
  server.announce_stop();
  const Time closing = io::now() + timeouts.shutdown_delay;
  while (waits_until(closing)) {
  }
  if (io::now() < closing) return;
  server.drain();
  if (const std::size_t count = server.requests_in_flight(); count != 0)
    log::info("stopping after {} requests in flight; signal again to stop at once", count);
  const Time deadline = io::now() + timeouts.drain;
  while (!server.is_drained() && waits_until(deadline)) {
  }
}

void cut_off(Server& server) {
  const std::size_t count = server.requests_in_flight();
  if (count == 0) return;
  log::warn("cutting off {} requests that have not finished", count);
  server.drain();
  server.cut_off();
  const Time deadline = io::now() + std::chrono::seconds(1);
  while (!server.is_drained() && io::now() < deadline) std::this_thread::sleep_for(std::chrono::milliseconds(2));
}

}  // namespace

int serve(const Flags& flags) {
  io::take_over_signals();
  report_plugin_crashes();

  const Environment environment = process_environment();
  const std::string path = config_path(flags, environment);
  std::string content = flags.watch && path != "-" ? watched_content(path) : "";
  const Config config = resolve_config(flags, environment);
  if (!config.unset_variables.empty()) throw InputError(config.unset_variables.front());
  if (config.watch) content += watched_scripts(config);
  check_loadable(config);
  apply_log_config(config.log);
  for (const std::string& warning : config.warnings) log::warn("{}", warning);

  // A pipe can be read only once.
  const bool can_read_again = path.empty() || (path != "-" && std::filesystem::is_regular_file(path));
  Server server(config, [&] { return can_read_again ? resolve_config(flags, environment) : config; });
  if (config.watch) server.watch(path, content);
  announce(server, config);

  while (!io::wait_for_stop_signal(std::chrono::hours(24), [&] { server.reload(); })) {
  }
  stop_gently(server);
  cut_off(server);
  server.stop();
  return 0;
}

}  // namespace kvroute
