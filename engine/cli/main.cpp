#include <CLI/CLI.hpp>

#include "engine/cli/commands.hpp"
#include "engine/cli/run.hpp"
#include "engine/plugin_tools/child.hpp"

namespace kvroute {
namespace {

void add_plugin_dirs(CLI::App& command, Flags& flags) {
  command
      .add_option("--plugin-dir", flags.plugin_dirs, "A folder of plugins and scripts, searched first; may be repeated")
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
  command.add_option("--log-format", flags.log_format, "text or json (text)")->type_name("FORMAT");
  command.add_flag("--access-log", flags.access_log, "Log a line for each request");
  command.add_flag("--watch", flags.watch, "Reload when the config file or a script that it names changes");
  command.add_option("--record", flags.record, "Append the traffic to a trace for kvroute-bench; no text is kept")
      ->type_name("FILE");
  command.add_option("--allow-from", flags.allow_from, "Who may call the control port; may be repeated")
      ->type_name("RANGE");
  for (CacheRouteFlag& flag : flags.cacheroute_parameters) {
    command.add_option(flag.name, flag.value, std::string("Sets ") + flag.parameter)
        ->type_name("N")
        ->group("For the cacheroute strategy");
  }
  command.callback([&] { status = serve(flags); });
}

void add_demo(CLI::App& app, int& status) {
  CLI::App& command = *app.add_subcommand("demo", "Compare the strategies on simulated workers, and leave a router up");
  const CLI::Option* once = command.add_flag("--once")->description("End after the comparison");
  command.callback([&status, once] { status = run_demo(once->count() != 0); });
}

void add_config(CLI::App& app, Flags& flags, int& status) {
  CLI::App& check = *app.add_subcommand("config", "Work with configs")
                         ->require_subcommand(1)
                         ->add_subcommand("check", "Validate a config, strategy parameters included");
  check.add_option("FILE", flags.config, "The config, or - for standard input")->required();
  add_plugin_dirs(check, flags);
  check.callback([&] { status = check_config(flags); });
}

void add_capability_commands(CLI::App& app, CapabilityFlags& flags, int& status) {
  CLI::App& print = *app.add_subcommand("fingerprint", "Print a capability file's fingerprint, or draft such a file");
  CLI::Option* file = print.add_option("FILE", flags.file, "JSON or YAML, or - for standard input");
  print.add_flag("--canonical", flags.canonical, "Print the bytes that are hashed")->needs(file);
  CLI::Option* probe =
      print.add_option("--probe", flags.probe_url, "Draft a file from a live vLLM, SGLang or llama.cpp server");
  probe->type_name("URL")->excludes(file);
  print.add_option("--api-key-env", flags.api_key_env, "The environment variable with that server's key")->needs(probe);
  print
      .add_flag("--no-weights", flags.no_weights,
                "Leave the weights signature out, which takes a few short completions")
      ->needs(probe);
  print.callback([&] { status = print_fingerprint(flags); });

  CLI::App& compat = *app.add_subcommand("compat", "Compare two capability files; exits 0 only if they are compatible");
  compat.add_option("LEFT", flags.file, "A capability file")->required();
  compat.add_option("RIGHT", flags.other_file, "Another")->required();
  compat.add_flag("--json", flags.json, "Print JSON in place of a table");
  compat.alias("compare");
  compat
      .add_option("--tolerance", flags.tolerance,
                  "How far apart their weights signatures may be, in place of what their noise allows")
      ->check(CLI::Range(0.0, 100.0));
  compat.callback([&] { status = print_compatibility(flags); });
}

void add_plugin(CLI::App& app, Flags& flags, PluginFlags& plugin, int& status) {
  CLI::App& group = *app.add_subcommand("plugin", "Work with strategies and stages")->require_subcommand(1);
  CLI::App& list = *group.add_subcommand("list", "Show the strategies, the stages and their parameters");
  add_plugin_dirs(list, flags);
  list.callback([&] { status = list_plugins(flags); });

  CLI::App& make = *group.add_subcommand("new", "Make a folder with a working plugin");
  make.add_option("NAME", plugin.path, "The plugin, and its folder")->required();
  make.add_option("--lang", plugin.language, "lua, c, cpp or rust (cpp)")->type_name("LANGUAGE");
  CLI::Option* kind = make.add_option("--kind", plugin.kind, "filter, score or strategy (strategy)")->type_name("KIND");
  make.add_option("--from", plugin.from, "Start from the source of a shipped plugin")
      ->type_name("NAME")
      ->excludes(kind);
  make.callback([&] { status = new_plugin(plugin); });

  CLI::App& check = *group.add_subcommand("check", "Run the conformance suite on a plugin, in a child process");
  check.add_option("FILE", plugin.path, "The script or the shared object")->required();
  check.add_option("--config", plugin.config, "Its parameters ({})")->type_name("JSON");
  check.add_option("--timeout", plugin.timeout_s, "The seconds after which a call has hung (5)")
      ->check(CLI::Range(0.01, 3600.0));
  check.callback([&] { status = check_plugin(plugin); });
}

void add_control_options(CLI::App& command, WorkerFlags& flags) {
  command.add_option("--control", flags.control, "The router's control port (127.0.0.1:7002)")->type_name("HOST:PORT");
  command.add_option("--token-env", flags.token_env, "The environment variable with its control token")
      ->type_name("NAME");
}

void add_adopt(CLI::App& app, WorkerFlags& flags, int& status) {
  CLI::App& command = *app.add_subcommand("adopt", "Take over the Proxies and KDNs of a CacheRoute Scheduler");
  command.add_option("URL", flags.url, "The Scheduler's control port")->required();
  add_control_options(command, flags);
  command.add_option("--timeout", flags.patience_s, "The seconds to wait for the router to start (600)")
      ->check(CLI::Range(0.0, 86400.0));
  command.callback([&] { status = adopt(flags); });
}

void add_connect(CLI::App& app, ConnectFlags& flags, int& status) {
  CLI::App& command = *app.add_subcommand("connect", "Print a coding agent's settings for a running router");
  command.add_option("CLIENT", flags.client, "claude, codex or opencode")
      ->required()
      ->transform(CLI::IsMember({"claude", "codex", "opencode"}, CLI::ignore_case).description(""));
  command.add_option("--url", flags.url, "The router's data port, as the agent reaches it (127.0.0.1:7001)")
      ->type_name("URL");
  command.add_option("--model", flags.model, "The model, if the router has several")->type_name("NAME");
  command.add_option("--key-env", flags.key_env, "The environment variable with your API key, if the router wants one")
      ->type_name("NAME");
  command.callback([&] { status = print_connection(flags); });
}

void add_key_commands(CLI::App& app, KeyFlags& flags, int& status) {
  CLI::App& command = *app.add_subcommand("key", "Work with clients' keys")
                           ->require_subcommand(1)
                           ->add_subcommand("new", "Make a key, and print it once");
  command.add_option("NAME,--name", flags.name, "Under which its usage is shown");
  command.add_option("--expires", flags.expires, "A date in UTC, or a number of days such as 90d (never)")
      ->type_name("WHEN");
  command.add_option("--file", flags.file, "Add its hash to this keys_file, in place of printing it")
      ->type_name("FILE");
  command.callback([&] { status = new_key(flags); });
}

void add_worker_commands(CLI::App& app, WorkerFlags& flags, int& status) {
  CLI::App& group = *app.add_subcommand("worker", "Work with a running router's workers")->require_subcommand(1);
  const auto command = [&](const char* name, const char* description, int (*run)(const WorkerFlags&)) {
    CLI::App* added = group.add_subcommand(name, description);
    add_control_options(*added, flags);
    return added->callback([&flags, &status, run] { status = run(flags); });
  };
  command("list", "Show the workers and their states", list_workers)
      ->add_flag("--json", flags.json, "Print all that the router says, as JSON");
  CLI::App* add = command("add", "Add a worker, and print its id", add_worker);
  add->add_option("URL", flags.url, "An OpenAI-compatible server")->required();
  add->add_option("--id", flags.id, "Its id (its host and port)");
  add->add_option("--pool", flags.pool, "Its pool (the first)");
  CLI::App* drain = command("drain", "Give a worker no new requests", drain_worker);
  drain->add_flag("--wait", flags.wait, "Return only when it has no request in flight");
  for (CLI::App* each : {drain, command("undrain", "Give it requests again", undrain_worker),
                         command("remove", "Remove a worker; its requests finish", remove_worker)})
    each->add_option("ID", flags.id, "A worker, or a server with all its data-parallel ranks")->required();
}

}  // namespace
}  // namespace kvroute

int main(int argc, char** argv) {
  using namespace kvroute;
  if (argc == 2 && argv[1] == kChildArgument) run_as_child();
  Flags flags;
  CapabilityFlags capability_flags;
  PluginFlags plugin_flags;
  WorkerFlags worker_flags;
  ConnectFlags connect_flags;
  KeyFlags key_flags;
  return run_program("kvroute", "Routes each LLM request to where its KV cache already is.", argc, argv,
                     [&](CLI::App& app, int& status) {
                       app.require_subcommand(1);
                       add_serve(app, flags, status);
                       add_demo(app, status);
                       add_config(app, flags, status);
                       add_worker_commands(app, worker_flags, status);
                       add_key_commands(app, key_flags, status);
                       add_connect(app, connect_flags, status);
                       add_adopt(app, worker_flags, status);
                       add_capability_commands(app, capability_flags, status);
                       add_plugin(app, flags, plugin_flags, status);
                     });
}
