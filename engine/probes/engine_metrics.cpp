#include "engine/probes/engine_metrics.hpp"

#include <algorithm>
#include <map>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "engine/probes/prometheus.hpp"

namespace kvroute {
namespace {

constexpr double kMaxRequests = 1e6;
constexpr double kMaxCacheTokens = 1e9;
constexpr double kMaxBlockTokens = 1e6;
constexpr std::size_t kMaxAdapters = 256;

// With a rank, samples that name no rank are left out too: they are of the whole server.
std::vector<MetricSample> samples_of(std::string_view text, std::optional<std::uint32_t> rank,
                                     std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    std::vector<MetricSample> samples = find_samples(text, name);
    std::erase_if(samples, [&](const MetricSample& sample) {
      return rank && sample.label("dp_rank").value_or(sample.label("engine").value_or("")) != std::to_string(*rank);
    });
    if (!samples.empty()) return samples;
  }
  return {};
}

// Data-parallel engines add up. Other ranks of one engine repeat its figure.
template <class Figure>
std::pair<double, std::size_t> sum_over_engines(const std::vector<MetricSample>& samples, Figure figure) {
  std::map<std::string, double> engines;
  for (const MetricSample& sample : samples) {
    double& value = engines[sample.label("engine").value_or("") + "/" + sample.label("dp_rank").value_or("")];
    value = std::max(value, figure(sample));
  }
  double sum = 0;
  for (const auto& [engine, value] : engines) sum += value;
  return {sum, engines.size()};
}

double value_of(const MetricSample& sample) { return sample.value; }
double number_label(const MetricSample& sample, std::string_view name) {
  return parse_number(sample.label(name).value_or("")).value_or(0);
}

// Of one engine, among the `engines` behind its server.
double cache_tokens_of(const MetricSample& info, std::size_t engines) {
  if (info.label("enable_prefix_caching") == "False") return 1;
  if (const double own = number_label(info, "kv_cache_size_tokens"); own > 0) return own;
  // vLLM repeats the sum of all its engines' blocks under each of them.
  const double blocks = number_label(info, "num_gpu_blocks") / static_cast<double>(engines);
  return std::max(number_label(info, "block_size") * blocks,
                  number_label(info, "page_size") * number_label(info, "num_pages"));
}

void read_cache(std::string_view text, std::optional<std::uint32_t> rank, EngineMetrics& metrics) {
  const std::initializer_list<std::string_view> names = {"vllm:cache_config_info", "sglang:cache_config_info"};
  const std::vector<MetricSample> configs = samples_of(text, rank, names);
  const std::size_t engines = sum_over_engines(rank ? samples_of(text, {}, names) : configs, value_of).second;
  const auto tokens_of = [engines](const MetricSample& info) { return cache_tokens_of(info, engines); };
  const double tokens = configs.empty()
                            ? sum_over_engines(samples_of(text, rank, {"sglang:max_total_num_tokens"}), value_of).first
                            : sum_over_engines(configs, tokens_of).first;
  metrics.cache_tokens = static_cast<std::uint64_t>(std::min(tokens, kMaxCacheTokens));
  if (configs.empty()) return;
  const double block =
      std::max(number_label(configs.front(), "block_size"), number_label(configs.front(), "page_size"));
  metrics.block_tokens = static_cast<std::uint32_t>(std::clamp(block, 0.0, kMaxBlockTokens));
}

void read_adapters(std::string_view text, EngineMetrics& metrics) {
  // Each series' value is the time at which it was the current one.
  const std::vector<MetricSample> series = find_samples(text, "vllm:lora_requests_info");
  if (series.empty()) return;
  const MetricSample& newest = *std::ranges::max_element(series, {}, &MetricSample::value);
  metrics.max_adapters =
      static_cast<std::size_t>(std::clamp<double>(number_label(newest, "max_lora"), 1, kMaxAdapters));
  const std::string names = newest.label("running_lora_adapters").value_or("");
  for (const std::string_view name : split(names, ',')) {
    if (metrics.running_adapters.size() < kMaxAdapters) metrics.running_adapters.emplace_back(name);
  }
}

// vLLM also counts the setting up of a channel for weights, which changes none.
double total_of(std::string_view text, std::string_view name) {
  double total = 0;
  for (const MetricSample& sample : find_samples(text, name)) {
    const std::optional<std::string> operation = sample.label("operation");
    if (operation != "init" && operation != "shutdown") total += sample.value;
  }
  return total;
}

void read_hits(std::string_view text, EngineMetrics& metrics) {
  for (const std::string_view name : {"vllm:prompt_tokens_cached_total", "sglang:cached_tokens_total"}) {
    if (!find_samples(text, name).empty()) metrics.hits = {metrics.prompt_tokens, total_of(text, name)};
  }
  if (metrics.hits) return;
  // An older vLLM counts only its look-ups, and the hits in a second tier apart.
  if (const double queries = total_of(text, "vllm:prefix_cache_queries_total"); queries > 0) {
    metrics.hits = {queries, total_of(text, "vllm:prefix_cache_hits_total") +
                                 total_of(text, "vllm:external_prefix_cache_hits_total")};
  }
}

// vLLM counts the steps of each update, and SGLang keeps the time that its last one took.
void read_weight_signs(std::string_view text, EngineMetrics& metrics) {
  metrics.weight_updates = total_of(text, "vllm:rl_weight_update_operation_duration_seconds_count") +
                           total_of(text, "sglang:weight_load_duration_seconds");
  metrics.is_updating = total_of(text, "vllm:rl_weight_update_operations_in_flight") > 0;
  for (const MetricSample& sample : find_samples(text, "vllm:request_success_total")) {
    if (sample.label("finished_reason") == "abort") metrics.aborts = metrics.aborts.value_or(0) + sample.value;
  }
  if (text.find("sglang:") != std::string_view::npos)
    metrics.aborts = total_of(text, "sglang:num_aborted_requests_total");
}

}  // namespace

std::optional<EngineMetrics> read_engine_metrics(std::string_view text, std::optional<std::uint32_t> rank) {
  const auto first_of = [&](std::initializer_list<std::string_view> names) { return samples_of(text, rank, names); };
  const auto running =
      first_of({"vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing"});
  const auto waiting = first_of({"vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred"});
  EngineMetrics metrics;
  read_adapters(text, metrics);
  read_cache(text, rank, metrics);
  const auto sleep_states = first_of({"vllm:engine_sleep_state"});
  metrics.asleep = std::ranges::any_of(sleep_states, [](const MetricSample& state) {
    return state.label("sleep_state") == "awake" && state.value == 0;
  });
  if (running.empty() && waiting.empty() && sleep_states.empty() && metrics.cache_tokens == 0 &&
      metrics.max_adapters == 0)
    return std::nullopt;

  read_weight_signs(text, metrics);
  metrics.running = static_cast<std::uint32_t>(std::min(sum_over_engines(running, value_of).first, kMaxRequests));
  metrics.waiting = static_cast<std::uint32_t>(std::min(sum_over_engines(waiting, value_of).first, kMaxRequests));
  const auto [use, engines] = sum_over_engines(
      first_of({"vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage"}), value_of);
  if (engines != 0) metrics.kv_use = std::min(use / static_cast<double>(engines), 1.0);
  for (const MetricSample& sample :
       samples_of(text, {}, {"vllm:prompt_tokens_total", "sglang:prompt_tokens_total", "llamacpp:prompt_tokens_total"}))
    metrics.prompt_tokens += sample.value;
  read_hits(text, metrics);
  for (const MetricSample& start : find_samples(text, "process_start_time_seconds"))
    metrics.instance = mix(metrics.instance, static_cast<std::uint64_t>(std::clamp(start.value, 0.0, 1e15)));
  for (const MetricSample& info : first_of({"vllm:cache_config_info"}))
    metrics.instance = hash64(info.label("cache_dtype").value_or(""), mix(metrics.instance, metrics.block_tokens));
  return metrics;
}

}  // namespace kvroute
