// The commands that use real sockets.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "bench/live/calibrate.hpp"
#include "bench/live/fleet.hpp"
#include "bench/live/replay.hpp"
#include "commands.hpp"
#include "engine/cli/run.hpp"

namespace kvroute::bench {
namespace {

std::vector<Url> urls_in(const std::string& list) {
  std::vector<Url> urls;
  try {
    for (const std::string_view url : split(list, ',')) urls.push_back(parse_url(url));
    if (urls.empty()) throw UrlError("it is empty");
  } catch (const UrlError& error) {
    throw InputError(fmt::format("--url: {}", error.what()));
  }
  return urls;
}

}  // namespace

int calibrate(const ReplayFlags& flags, double seconds) {
  const std::vector<Url> urls = urls_in(flags.url);
  if (urls.size() != 1) throw InputError("--url: calibrate measures one worker");
  const Calibration measured = calibrate(ReplaySettings{.urls = urls,
                                                        .model = flags.model,
                                                        .api_key = key_from_environment(flags.api_key_env),
                                                        .timeout_s = 4 * seconds + 60},
                                         seconds);
  const WorkerSpec profile{.capacity = static_cast<std::uint32_t>(measured.batch_limit),
                           .cache_tokens = measured.cache_tokens,
                           .costs = measured.costs};
  fmt::print(stderr, "This worker takes {}\n", speed_words(measured.costs));
  for (const std::string& sentence : measured.advice) fmt::print(stderr, "- {}\n", sentence);
  fmt::print("{}\n", to_pretty_text(profile_of(profile, false)));
  return 0;
}

int serve_fleet(const InputFlags& input, const FleetFlags& flags) {
  io::take_over_signals();
  io::raise_file_limit();
  const Workload workload = input.load();
  const WorkerSpec profile = flags.profile.empty() ? WorkerSpec() : load_profile(flags.profile);
  const Hardware& hardware = profile.hardware;
  const std::size_t cache_tokens =
      flags.cache_tokens.value_or(profile.cache_tokens != 0 ? profile.cache_tokens : FleetSettings().cache_tokens);
  FleetSettings settings{.workers = flags.workers,
                         .cache_tokens = cache_tokens / input.shrink,
                         .costs = scaled(profile.costs.value_or(CostModel()), input.shrink, flags.speed),
                         .incompatible_workers = flags.incompatible_workers,
                         .block_tokens = flags.block_tokens != 0 ? flags.block_tokens : kBlockTokens / input.shrink,
                         .scheduling = flags.scheduling,
                         .host = {flags.host_tokens.value_or(hardware.host_tokens) / input.shrink,
                                  HostTier().load_s * hardware.host_scale() * input.shrink / flags.speed},
                         .stream_interval = flags.stream_interval,
                         .has_events = flags.has_events,
                         .links = {WorkerLinks::Speed::token_s_at(flags.link_gb_per_s, hardware.kv_bytes_per_token) *
                                       input.shrink / flags.speed,
                                   WorkerLinks::Speed().latency_s / flags.speed},
                         .prefill_workers = flags.prefill_workers,
                         .kv_bytes_per_token = hardware.kv_bytes_per_token};
  settings.scheduling.is_hybrid |= hardware.is_hybrid;
  if (settings.scheduling.batch_limit == 0) settings.scheduling.batch_limit = profile.capacity;
  settings.bandwidth_mbps *= flags.speed;
  const Fleet fleet(settings, workload);
  fmt::print("{}\n", fleet.router_config());
  std::fflush(stdout);
  while (!io::wait_for_stop_signal()) {
  }
  return 0;
}

int replay(const InputFlags& input, const ReplayFlags& flags, const OutputFlags& output) {
  output.check();
  const Workload workload = flags.users != 0 ? input.load_sessions() : input.load();
  const ReplaySettings settings{.urls = urls_in(flags.url),
                                .model = flags.model,
                                .api_key = key_from_environment(flags.api_key_env),
                                .load = flags.load,
                                .timeout_s = flags.timeout_s,
                                .knowledge_as_text = flags.knowledge_as_text,
                                .streamed = !flags.whole,
                                .names_session = !flags.no_session_header,
                                .users = flags.users,
                                .run_s = flags.seconds,
                                .speed = flags.speed,
                                .seed = input.seed,
                                .progress = show_progress};
  std::string urls;
  for (const Url& url : settings.urls) urls.append(urls.empty() ? "" : ",").append(url.text());
  Replayed result = replay(workload, settings);

  Json setting = {{"workload", workload.name}, {"requests", result.samples.size()},
                  {"simulated", false},        {"seed", input.seed},
                  {"load", flags.load},        {"url", urls}};
  Comparison comparison;
  if (flags.users == 0) {
    comparison.title = fmt::format("Live: {}, {} requests, load {}, against {}", workload.name,
                                   workload.requests.size(), flags.load, urls);
    comparison.results = {summarize(flags.label, result.samples, result.workers)};
  } else {
    setting.update(
        {{"users", flags.users}, {"seconds", flags.seconds}, {"speed", flags.speed}, {"shrink", input.shrink}});
    for (Sample& sample : result.samples) sample.scale_back(input.shrink, flags.speed);
    comparison.title = fmt::format("Live: {}, {} users, against {}", workload.name, flags.users, urls);
    comparison.results = {
        summarize_turns(flags.label, result.samples, result.workers, {kAgentsGoalTtftS}, flags.seconds)};
  }
  comparison.setting_json = to_text(setting);
  output.write({false, {comparison}});
  if (result.first_error.empty()) return 0;
  fmt::print(stderr, "kvroute-bench: some requests failed; the first: {}\n", result.first_error);
  return 1;
}

}  // namespace kvroute::bench
