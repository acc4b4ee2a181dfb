#include <nlohmann/json.hpp>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "engine/engines/engine_kind.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxAdapters = 256;

// No label names a model that mixes full attention with sliding windows. But a sequence of one takes more blocks than
// its tokens fill, since each group of layers has blocks of its own.
bool is_hybrid(const std::vector<MetricSample>& info, double tokens, double tokens_of_blocks) {
  const double sequences = MetricsPage::sum(info, "kv_cache_max_concurrency").value;
  const double spare = 2 * MetricsPage::sum(info, "block_size").mean();
  return info.front().label("mamba_cache_mode") == "align" || MetricsPage::sum(info, "sliding_window").value > 0 ||
         (sequences > 0 && tokens_of_blocks - tokens > spare * sequences);
}

void read_vllm_cache(const MetricsPage& page, EngineMetrics& metrics) {
  const std::vector<MetricSample> info = page.samples("cache_config_info");
  if (info.empty()) return;
  CacheShape& cache = metrics.cache;
  cache.block_tokens = as_count(MetricsPage::sum(info, "block_size").mean());
  // It repeats the sum of all its ranks' blocks under each of them.
  const auto ranks = static_cast<double>(MetricsPage::sum(page.samples_of_all_ranks("cache_config_info")).ranks);
  const double of_blocks = MetricsPage::sum(info, "num_gpu_blocks").value / ranks * cache.block_tokens;
  const double stated = MetricsPage::sum(info, "kv_cache_size_tokens").value;
  cache.gpu_tokens = as_tokens(stated > 0 ? stated : of_blocks);
  // Older releases, and an interval of None, keep a state or a window at every block.
  cache.needs_checkpoints = parse_number(info.front().label("prefix_cache_retention_interval").value_or("")) &&
                            is_hybrid(info, stated, of_blocks);
  metrics.instance = hash64(info.front().label("cache_dtype").value_or(""), cache.block_tokens);

  const std::vector<MetricSample> host = page.samples("kv_offload_config_info");
  const double chunk = std::max(MetricsPage::sum(host, "cpu_blocks_per_chunk").mean(), 1.0) * cache.block_tokens;
  cache.host_tokens = as_tokens(MetricsPage::sum(host, "cpu_kv_cache_size_tokens").value);
  if (cache.host_tokens == 0) cache.host_tokens = as_tokens(MetricsPage::sum(host, "cpu_num_chunks").value * chunk);
  if (cache.host_tokens != 0) cache.host_chunk_tokens = as_count(chunk);
  if (cache.host_tokens == 0)
    cache.host_tokens = as_tokens(page.sum("simple_kv_offload_info", "capacity_blocks").value * cache.block_tokens);
  if (info.front().label("enable_prefix_caching") == "False") cache.gpu_tokens = 1;
}

void read_vllm_adapters(const MetricsPage& page, EngineMetrics& metrics) {
  // Each series' value is the time at which it was the current one.
  const std::vector<MetricSample> series = page.samples_of_all_ranks("lora_requests_info");
  if (series.empty()) return;
  const MetricSample& newest = *std::ranges::max_element(series, {}, &MetricSample::value);
  metrics.max_adapters =
      std::clamp<std::size_t>(as_count(MetricsPage::sum({newest}, "max_lora").value), 1, kMaxAdapters);
  const std::string names = newest.label("running_lora_adapters").value_or("");
  for (const std::string_view name : split(names, ',')) {
    if (metrics.running_adapters.size() < kMaxAdapters) metrics.running_adapters.emplace_back(name);
  }
}

// It also counts the setting up of a channel for weights, which changes none.
double weight_operations(const MetricsPage& page, std::string_view name) {
  double total = 0;
  for (const MetricSample& sample : page.samples_of_all_ranks(name)) {
    const std::optional<std::string> operation = sample.label("operation");
    if (operation != "init" && operation != "shutdown") total += sample.value;
  }
  return total;
}

void read_vllm_metrics(const MetricsPage& page, EngineMetrics& metrics) {
  metrics.running = as_count(page.sum("num_requests_running").value);
  metrics.waiting = as_count(page.sum("num_requests_waiting").value);
  metrics.kv_use =
      std::min(std::max(page.sum("kv_cache_usage_perc").mean(), page.sum("gpu_cache_usage_perc").mean()), 1.0);
  metrics.asleep = std::ranges::any_of(page.samples("engine_sleep_state"), [](const MetricSample& state) {
    return state.label("sleep_state") == "awake" && state.value == 0;
  });
  read_vllm_cache(page, metrics);
  read_vllm_adapters(page, metrics);
  if (const std::optional<double> cached = page.total("prompt_tokens_cached_total")) {
    metrics.hits = {0, *cached};
  } else if (const double queries = page.total("prefix_cache_queries_total").value_or(0); queries > 0) {
    // An older release counts only its look-ups, and the hits in a second tier apart.
    metrics.hits = {queries, page.total("prefix_cache_hits_total").value_or(0) +
                                 page.total("external_prefix_cache_hits_total").value_or(0)};
  }
  metrics.weight_updates = weight_operations(page, "rl_weight_update_operation_duration_seconds_count");
  metrics.is_updating = weight_operations(page, "rl_weight_update_operations_in_flight") > 0;
  for (const MetricSample& sample : page.samples_of_all_ranks("request_success_total")) {
    if (sample.label("finished_reason") == "abort") metrics.aborts = metrics.aborts.value_or(0) + sample.value;
  }
}

// A server that spreads requests over its ranks by itself has no one cache to follow.
EngineSetup read_vllm_setup(const Json& sources, std::optional<std::uint32_t> rank) {
  if (!sources.is_object() || (!rank && sources.size() != 1)) return {};
  const Json& entry = rank ? member(sources, std::to_string(*rank)) : sources.front();
  if (member(entry, "enable_kv_cache_events") == false) return {};
  return {.events = text_at(entry, "endpoint"), .replay = text_at(entry, "replay_endpoint")};
}

bool read_vllm_capabilities(const CapabilityPages& pages) {
  const Json version = try_parse_json(pages.body("/version"));
  if (!version.contains("version")) return false;
  pages.text("runtime", "vllm_version", version["version"]);
  for (const MetricSample& info : find_samples(pages.body("/metrics"), "vllm:cache_config_info")) {
    pages.text("kv_cache", "dtype", info.label("cache_dtype").value_or(""));
    pages.size("kv_cache", "block_size", info.label("block_size").value_or(""));
  }
  return true;
}

}  // namespace

EngineKind vllm_kind() {
  return {.engine = Engine::vllm,
          .name = "vLLM",
          .owner = "vllm",
          .metrics_prefix = "vllm:",
          .read_metrics = read_vllm_metrics,
          .setup_routes = {"/kv_event_sources"},
          .read_setup = read_vllm_setup,
          .capability_routes = {"/version", "/metrics"},
          .read_capabilities = read_vllm_capabilities,
          .version_routes = {"/weight_info"},
          .has_them_only_to_train = true,
          .pause_route = "/is_paused",
          .says_paused = [](unsigned, const Json& page) { return member(page, "is_paused") == true; },
          .hides_aborts_in = {{Api::responses}},
          .leaves_aborts_unexplained = true,
          .busy_words = {"The engine is currently busy", "The engine has reached its prefill token backlog limit",
                         "Generation is paused"},
          .loads_unlisted_adapters = true,
          .salt = EngineKind::Salt::heeded,
          .ends_reply_at_context = true,
          .completion_tokens = 16,
          .has_running_usage = true,
          .continues_by_ids = true,
          .continues_text_in = {{Api::responses}}};
}

}  // namespace kvroute
