#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "base/text.hpp"
#include "bench/sim/setting.hpp"
#include "commands.hpp"
#include "engine/cli/run.hpp"
#include "engine/plugin_host/crash_report.hpp"

namespace kvroute::bench {
namespace {

struct AllFlags {
  InputFlags input;
  OutputFlags output;
  CompareFlags compare;
  SizeFlags size;
  ReplayFlags replay;
  double calibration_s = 30;
  ProfileFlags profile;
  FleetFlags fleet;
};

CLI::Option* add_workload(CLI::App& command, InputFlags& input) {
  command.add_option("--seed", input.seed, "Of the workload and the strategies (1)");
  return command
      .add_option("--workload", input.workload, "chat (the default), agents, hot_prefix, rag, samples or demo")
      ->type_name("NAME");
}

void add_shrink(CLI::App& command, InputFlags& input, const char* description) {
  command.add_option("--shrink", input.shrink, description)->check(CLI::Range(1, 512));
}

template <class Profiles>
void add_profile(CLI::App& command, Profiles& profile) {
  command
      .add_option("--profile", profile,
                  fmt::format("The workers' costs: a file from profile or calibrate, or {}", listed(hardware_names())))
      ->type_name("FILE|NAME");
}

void add_input_and_output(CLI::App& command, AllFlags& flags) {
  CLI::Option* workload = add_workload(command, flags.input);
  command.add_option("--trace", flags.input.trace, "A trace in Mooncake's format, or -, or RAGPulse's folder")
      ->type_name("FILE")
      ->excludes(workload);
  CLI::Option* sessions =
      command
          .add_option("--sessions", flags.input.sessions,
                      "Agents' sessions or a recording, for --users; a file or a folder (generated)")
          ->type_name("PATH");
  command.add_flag("--subagents", flags.input.subagents, "Play their sub-agents too")->needs(sessions);
  add_shrink(command, flags.input, "Make the sessions this many times smaller, by a power of two (1)");
  command.add_option("--block-tokens", flags.input.block_tokens, "The tokens in each block of a trace (512)")
      ->check(CLI::Range(1, 1'000'000));
  const auto take_unit = [&flags](const std::string& unit) {
    flags.input.time_unit = unit == "s" ? TimeUnit::seconds : TimeUnit::milliseconds;
  };
  command.add_option_function<std::string>("--time-unit", take_unit, "Of the timestamps of --trace (ms)")
      ->transform(CLI::IsMember({"ms", "s"}, CLI::ignore_case));
  command.add_option("--requests", flags.input.requests, "How many to generate, or to take from the trace")
      ->check(CLI::Range(1, 10'000'000));
  command.add_option("--json", flags.output.json, "Write the figures here, or to - for standard output")
      ->type_name("FILE");
  command.add_option("--html", flags.output.html, "Write a report with charts here")->type_name("FILE");
}

// What compare and size share.
void add_simulation(CLI::App& command, AllFlags& all) {
  CompareFlags& flags = all.compare;
  add_input_and_output(command, all);
  command.add_option("--set", flags.parameters, "A strategy's parameter; several values make a sweep")
      ->type_name("STRATEGY.NAME=A,B");
  command.add_option("--plugin-dir", flags.plugin_dirs, "A folder of strategies, searched first")->type_name("DIR");
  command
      .add_option("--config", flags.config, "A router's config, for its workers, labels, models, tenants and strategy")
      ->type_name("FILE");
  command.add_option("--by", flags.by, "Split the figures")->transform(CLI::IsMember({"tenant"}, CLI::ignore_case));
  command.add_option("--repeats", flags.repeats, "Average this many nearby loads, or seeds (1, and 4 for size)")
      ->check(CLI::Range(1, 100));
  command.add_flag("--no-usage", flags.no_usage, "The same as --usage 0");
  for (const Knob& knob : knobs()) {
    command
        .add_option(fmt::format("--{}", knob.name), flags.knobs[knob.name],
                    fmt::format("{} ({:.10g})", knob.help, Setting().*knob.value))
        ->type_name("N")
        ->group("The cluster; for compare, several values, such as 8,16, make a sweep");
  }
}

void add_compare(CLI::App& app, AllFlags& all, int& status) {
  CLI::App& command = *app.add_subcommand("compare", "Compare strategies on a simulated cluster");
  CompareFlags& flags = all.compare;
  command.add_option("--strategies", flags.strategies, "Which to compare (all, or the config's)")->type_name("A,B");
  add_profile(command, flags.profile);
  add_simulation(command, all);
  command.add_flag("--capacity", flags.capacity, "Also find the highest load with a goodput of 0.9");
  command.add_flag("--no-bounds", flags.no_bounds, "Leave out the pooled and infinite references");
  command.add_flag("--timing", all.output.timing, "Put decision times in the JSON, which then differs from run to run");
  command.add_option("--threads", flags.threads, "Runs at once (all cores)")->check(CLI::Range(1, 1024));
  command.callback([&] { status = compare(all.input, flags, all.output); });
}

void add_size(CLI::App& app, AllFlags& all, int& status) {
  CLI::App& command = *app.add_subcommand("size", "Find the fewest simulated workers that meet a goal");
  command.add_option("--slo", all.size.objectives, "A goal, such as 'ttft.p99<2s'; may be repeated")->required();
  add_profile(command, all.size.profiles);
  command.add_option("--price", all.size.prices, "Of one GPU for an hour. With several profiles, give one for each")
      ->type_name("A,B");
  command.add_option("--max-workers", all.size.max_workers, "The most to try (1024)")->check(CLI::Range(1, 4095));
  command.add_option("--strategy,--strategies", all.compare.strategies, "The strategy (least_delay, or the config's)")
      ->type_name("NAME");
  add_simulation(command, all);
  command.callback([&] { status = size(all.input, all.compare, all.size, all.output); });
}

void add_server(CLI::App& command, ReplayFlags& flags) {
  command.add_option("--model", flags.model, "The model to ask for (the first that is listed)");
  command.add_option("--api-key-env", flags.api_key_env, "The environment variable with the server's key");
}

void add_calibrate(CLI::App& app, AllFlags& all, int& status) {
  CLI::App& command = *app.add_subcommand("calibrate", "Measure an idle worker, and print its profile");
  command.add_option("--url", all.replay.url, "The worker itself, and not a router")->required();
  add_server(command, all.replay);
  command.add_option("--seconds", all.calibration_s, "For about how long (30)")->check(CLI::Range(1.0, 3600.0));
  command.callback([&] { status = calibrate(all.replay, all.calibration_s); });
}

void add_derivation(CLI::App& app, AllFlags& all, int& status) {
  CLI::App& command = *app.add_subcommand("profile", "Predict a worker's profile from a model's config.json and a GPU");
  ProfileFlags& flags = all.profile;
  command.add_option("--model", flags.model, "The model's folder, or its config.json")->type_name("DIR")->required();
  command.add_option("--gpu", flags.gpu, "One of " + listed(gpu_names()))->type_name("NAME")->required();
  command.add_option("--tp", flags.tp, "The GPUs of one worker, in tensor parallelism (1)")->check(CLI::Range(1, 72));
  command.add_option("--dtype", flags.dtype, "Of the weights: bf16, fp8, fp4, int8 or int4 (the checkpoint's)");
  command.add_option("--kv-dtype", flags.kv_dtype, "Of the KV cache (bf16)")
      ->transform(CLI::IsMember({"bf16", "fp16", "fp8"}, CLI::ignore_case));
  command.add_option("--memory-share", flags.memory_share, "Of each GPU's memory, what the engine may use (0.9)")
      ->check(CLI::Range(0.1, 1.0));
  command.add_option("--host-gb", flags.host_gb, "A worker's host memory for a second cache (0)")
      ->check(CLI::Range(0.0, 1e6));
  // For bench/studies/factors.py, and so not in the help.
  command.add_option("--factors", flags.factors)->expected(9)->check(CLI::Range(0.0, 1e6))->group("");
  command.callback([&] { status = profile(flags); });
}

void add_replay(CLI::App& app, AllFlags& all, int& status) {
  CLI::App& command = *app.add_subcommand("replay", "Play a workload against a live OpenAI-compatible address");
  ReplayFlags& flags = all.replay;
  command.add_option("--url", flags.url, "Where to send it; of several with commas, each request takes one at random")
      ->required();
  add_input_and_output(command, all);
  command.add_option("--load", flags.load, "Multiplies the arrival rate (1)")->check(CLI::Range(0.01, 1e6));
  CLI::Option* users =
      command.add_option("--users", flags.users, "Play sessions in a closed loop, with this many users")
          ->check(CLI::Range(1, 20'000))
          ->excludes("--load");
  command.add_option("--seconds", flags.seconds, "For how long, in the sessions' own time (7200)")
      ->check(CLI::Range(0.001, 1e6))
      ->needs(users);
  command.add_option("--speed", flags.speed, "Users are this many times faster; figures are scaled back (1)")
      ->check(CLI::Range(0.01, 1000.0))
      ->needs(users);
  for (const char* name : {"--sessions", "--shrink"}) command.get_option(name)->needs(users);
  command.add_flag("--no-session-header", flags.no_session_header, "Send no x-session-id");
  command.add_flag("--whole", flags.whole, "Ask for whole replies, and not for streams");
  add_server(command, flags);
  command.add_option("--timeout", flags.timeout_s, "Seconds for each request (600)")->check(CLI::Range(0.001, 1e6));
  command.add_option("--label", flags.label, "The row's name");
  command.add_flag("--knowledge-as-text", flags.knowledge_as_text, "Ask for no stored KV");
  command.callback([&] { status = replay(all.input, flags, all.output); });
}

void add_fleet(CLI::App& app, AllFlags& all, int& status) {
  CLI::App& command = *app.add_subcommand(
      "fleet", "Serve simulated workers and a workload's KDNs, and print a router's config for them");
  FleetFlags& flags = all.fleet;
  add_workload(command, all.input);
  command.add_option("--workers", flags.workers, "How many (8)")->check(CLI::Range(1, 4096));
  add_profile(command, flags.profile);
  command.add_option("--cache-tokens", flags.cache_tokens, "Each worker's prefix cache (the profile's, or 400000)")
      ->check(CLI::Range(0, 1'000'000'000));
  command.add_option("--incompatible-workers", flags.incompatible_workers, "How many have another KV dtype (0)");
  command.add_option("--speed", flags.speed, "Run this many times faster than the model (1)")
      ->check(CLI::Range(0.01, 1000.0));
  add_shrink(command, all.input, "Suit requests that replay has made this many times smaller (1)");
  command.add_flag("--memory", flags.scheduling.has_memory,
                   "Running requests pin their blocks, and others wait for room");
  command.add_option("--batch-limit", flags.scheduling.batch_limit, "Requests that a worker runs at once (no limit)");
  command.add_option("--long-prefill-tokens", flags.scheduling.long_prefill_tokens,
                     "Of one prompt in a step (no limit)");
  command.add_flag("--hybrid", flags.scheduling.is_hybrid,
                   "A hit needs a Mamba state that was saved just where it ends");
  command
      .add_option("--host-tokens", flags.host_tokens,
                  "Each worker's second cache, in host memory (the profile's, or 0)")
      ->check(CLI::Range(0, 1'000'000'000));
  command.add_option("--block-tokens", flags.block_tokens, "The tokens in a block of its caches (512, over --shrink)")
      ->check(CLI::Range(1, 65536));
  CLI::Option* links =
      command.add_option("--link-gb-per-s", flags.link_gb_per_s, "The links over which workers move KV (none)")
          ->check(CLI::Range(0.001, 1e4));
  command
      .add_option("--prefill-workers", flags.prefill_workers,
                  "How many only prefill; the rest decode, and none pulls (0)")
      ->needs(links);
  command.add_option("--stream-interval", flags.stream_interval, "The tokens in each write after a stream's first (1)")
      ->check(CLI::Range(1, 1000));
  command.add_flag("--events", flags.has_events, "Publish KV events, and list them as vLLM does");
  command.callback([&] { status = serve_fleet(all.input, flags); });
}

}  // namespace
}  // namespace kvroute::bench

int main(int argc, char** argv) {
  using namespace kvroute::bench;
  AllFlags flags;
  kvroute::report_plugin_crashes();
  return kvroute::run_program("kvroute-bench", "Measures routing strategies. With no command, it is compare.", argc,
                              argv, [&](CLI::App& app, int& status) {
                                add_compare(app, flags, status);
                                add_size(app, flags, status);
                                add_derivation(app, flags, status);
                                add_calibrate(app, flags, status);
                                add_replay(app, flags, status);
                                add_fleet(app, flags, status);
                                app.require_subcommand(0, 1)->callback([&] {
                                  if (app.get_subcommands().empty())
                                    status = compare(flags.input, flags.compare, flags.output);
                                });
                              });
}
