#include "base/files.hpp"
#include "base/input_error.hpp"
#include "engine/admission/router.hpp"
#include "engine/app/server.hpp"
#include "engine/cli/commands.hpp"
#include "engine/io/tls.hpp"
#include "engine/plugin_tools/child.hpp"
#include "engine/plugin_tools/conformance.hpp"

namespace kvroute {

void check_loadable(const Config& config) {
  try {
    const Catalog catalog(config.plugin_dirs);
    for (const PoolSpec& pool : config.router_settings().pools) {
      for (StrategyChoice& choice : pool.strategies()) {
        const std::vector<PluginFile> files = catalog.read(choice);
        const auto failure = trial_failure(files, choice, config.plugins.watchdog);
        if (failure && failure->fatal) throw InputError(failure->detail);
        if (failure && failure->step == kFilterStep) fmt::print(stderr, "kvroute: warning: {}\n", failure->detail);
      }
    }
    const Router router(catalog, config.router_settings());
    const TlsConfig& tls = config.tls;
    if (!tls.cert_file.empty() || !tls.ca_file.empty())
      io::Tls(io::Tls::Role::server, {tls.cert_file, tls.key_file, tls.ca_file}).reload();
    if (const std::unique_ptr<io::Tls> pickers = tls_of_picker(config)) pickers->reload();
  } catch (const InputError& error) {
    if (config.source.empty()) throw;
    throw InputError(fmt::format("{}: {}", config.source, error.what()));
  }
}

int check_config(const Flags& flags) {
  const Config config = resolve_config(flags, process_environment());
  // As a reload does. Standard input is never reloaded.
  if (config.is_blank && !config.source.empty() && config.source != file_label("-"))
    throw InputError(config.source + ": it is empty; write {} if that is meant");
  check_loadable(config);
  for (const auto* problems : {&config.unset_variables, &config.warnings}) {
    for (const std::string& problem : *problems) fmt::print(stderr, "kvroute: warning: {}\n", problem);
  }
  fmt::print("ok: strategy {}, {} workers, {} KDNs\n", config.strategy.full_name(), config.workers.size(),
             config.kdns.size());
  return 0;
}

}  // namespace kvroute
