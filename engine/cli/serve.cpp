#include "engine/base/input_error.hpp"
#include "engine/cli/commands.hpp"
#include "engine/io/threads.hpp"
#include "engine/server/server.hpp"

namespace kvroute {

int serve(const Flags& flags) {
  io::take_over_signals();
  io::raise_file_limit();
  const Config config = resolve_config(flags, process_environment());
  if (!config.unset_variables.empty()) throw InputError(config.unset_variables.front());
  check_strategy(config);
  log::set_level(config.log_level);
  for (const std::string& warning : config.warnings) log::warn("{}", warning);

  Server server(config);
  // Whatever the log level, since scripts read the ports from this line.
  fmt::print(stderr, "kvroute: serving on {}, control on {}, strategy {}, {} workers, {} KDNs\n",
             server.data_address().text(), server.control_address().text(), config.strategy.name, config.workers.size(),
             config.kdns.size());
  while (!io::wait_for_stop_signal()) {
  }

  server.drain();
  if (const std::size_t count = server.requests_in_flight(); count != 0) {
    log::info("stopping after {} requests in flight; signal again to stop at once", count);
  }
  const Time deadline = io::now() + config.timeouts.drain;
  while (server.requests_in_flight() != 0 && io::now() < deadline &&
         !io::wait_for_stop_signal(std::chrono::milliseconds(10))) {
  }
  return 0;
}

}  // namespace kvroute
