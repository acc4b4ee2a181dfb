#include <CLI/CLI.hpp>

#include "engine/cli/commands.hpp"
#include "engine/cli/run.hpp"

namespace kvroute {
namespace {

void add_plugin_dirs(CLI::App& command, Flags& flags) {
  command.add_option("--plugin-dir", flags.plugin_dirs, "A folder of strategies, searched first; may be repeated")
      ->type_name("DIR")
      ->allow_extra_args(false);
}

void add_serve(CLI::App& app, Flags& flags, int& status) {
  CLI::App& command = *app.add_subcommand("serve", "Run the router");
  command.add_option("--config", flags.config, "A JSON or YAML config")->type_name("FILE");
  command.add_option("--worker", flags.workers, "An OpenAI-compatible server; may be repeated")->type_name("URL");
  command.add_option("--strategy", flags.strategy, "The routing strategy; see `kvroute plugin list`")
      ->type_name("NAME");
  command.add_flag("--cacheroute", flags.cacheroute, "Use the cacheroute strategy, whatever --strategy says");
  add_plugin_dirs(command, flags);
  command.add_option("--listen", flags.listen, "The data port (127.0.0.1:7001)")->type_name("HOST:PORT");
  command.add_option("--control", flags.control, "The control port (127.0.0.1:7002)")->type_name("HOST:PORT");
  command.add_option("--threads", flags.threads, "I/O threads (2)")->type_name("N");
  command.add_option("--log-level", flags.log_level, "debug, info, warn, error or off (info)")->type_name("LEVEL");
  command.callback([&] { status = serve(flags); });
}

void add_config(CLI::App& app, Flags& flags, int& status) {
  CLI::App& check = *app.add_subcommand("config", "Work with configs")
                         ->require_subcommand(1)
                         ->add_subcommand("check", "Validate a config, strategy parameters included");
  check.add_option("FILE", flags.config, "The config, or - for standard input")->required();
  add_plugin_dirs(check, flags);
  check.callback([&] { status = check_config(flags); });
}

void add_plugin(CLI::App& app, Flags& flags, int& status) {
  CLI::App& list = *app.add_subcommand("plugin", "Work with strategies")
                        ->require_subcommand(1)
                        ->add_subcommand("list", "Show the strategies and their parameters");
  add_plugin_dirs(list, flags);
  list.callback([&] { status = list_plugins(flags); });
}

}  // namespace
}  // namespace kvroute

int main(int argc, char** argv) {
  using namespace kvroute;
  Flags flags;
  return run_program("kvroute", "Routes each LLM request to where its KV cache already is.", argc, argv,
                     [&](CLI::App& app, int& status) {
                       app.require_subcommand(1);
                       add_serve(app, flags, status);
                       add_config(app, flags, status);
                       add_plugin(app, flags, status);
                     });
}
