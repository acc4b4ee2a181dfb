#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "bench/live/fleet.hpp"
#include "bench/live/replay.hpp"
#include "bench/report/table.hpp"
#include "bench/workload/generators.hpp"
#include "engine/base/input_error.hpp"
#include "engine/cli/run.hpp"

namespace kvroute::bench {
namespace {

struct Options {
  std::string workload;
  std::uint64_t seed = 1;
  std::size_t requests = 0;
  std::string url;
  std::string label = "live";
  FleetSettings fleet;
  ReplaySettings replay;
};

int run_fleet(const Options& options) {
  io::take_over_signals();
  const Workload workload = generate_workload(options.workload, options.seed);
  const Fleet fleet(options.fleet, workload);
  fmt::print("{}\n", fleet.router_config());
  std::fflush(stdout);
  while (!io::wait_for_stop_signal()) {
  }
  return 0;
}

int run_replay(Options options) {
  try {
    options.replay.url = parse_url(options.url);
  } catch (const UrlError& error) {
    throw InputError(fmt::format("--url: {}", error.what()));
  }
  const Replayed result = replay(generate_workload(options.workload, options.seed, options.requests), options.replay);
  const Summary summary = summarize(options.label, result.samples, result.workers);
  fmt::print("{}", summary_table({&summary, 1}));
  if (result.first_error.empty()) return 0;
  fmt::print(stderr, "kvroute-bench: some requests failed; the first: {}\n", result.first_error);
  return 1;
}

void add_commands(CLI::App& app, Options& options, int& status) {
  CLI::App& fleet =
      *app.add_subcommand("fleet", "Serve simulated workers and KDNs, and print a router config for them");
  fleet.add_option("--workers", options.fleet.workers, "How many")->check(CLI::Range(1, 4096));
  fleet.add_option("--cache-tokens", options.fleet.cache_tokens, "Each worker's prefix cache");
  fleet.add_option("--incompatible-workers", options.fleet.incompatible_workers, "How many have another KV dtype");
  fleet.callback([&] { status = run_fleet(options); });

  CLI::App& live = *app.add_subcommand("replay", "Play a workload against a live OpenAI-compatible address");
  live.add_option("--url", options.url, "Where to send it")->required();
  live.add_option("--label", options.label, "The row's name");
  live.add_option("--requests", options.requests, "How many to send")->check(CLI::Range(1, 10'000'000));
  live.add_flag("--knowledge-as-text", options.replay.knowledge_as_text, "Ask for no stored KV");
  live.callback([&] { status = run_replay(options); });

  for (CLI::App* command : {&fleet, &live}) {
    command->add_option("--workload", options.workload, "A built-in workload")->required();
    command->add_option("--seed", options.seed, "The workload's seed");
  }
}

}  // namespace
}  // namespace kvroute::bench

int main(int argc, char** argv) {
  kvroute::bench::Options options;
  return kvroute::run_program(
      "kvroute-bench", "Measures routing strategies.", argc, argv,
      [&](CLI::App& app, int& status) { kvroute::bench::add_commands(*app.require_subcommand(1), options, status); });
}
