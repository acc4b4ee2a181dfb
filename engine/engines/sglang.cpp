#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "engine/engines/engine_kind.hpp"

namespace kvroute {
namespace {

void read_sglang_metrics(const MetricsPage& page, EngineMetrics& metrics) {
  metrics.running = as_count(page.sum("num_running_reqs").value);
  metrics.waiting = as_count(page.sum("num_queue_reqs").value);
  metrics.kv_use = std::min(page.sum("token_usage").mean(), 1.0);
  // Releases before 0.5.12 have the sizes in labels.
  const double page_size = std::max(page.sum("page_size").mean(), page.sum("cache_config_info", "page_size").mean());
  metrics.cache = {.gpu_tokens = as_tokens(std::max(page.sum("max_total_num_tokens").value,
                                                    page.sum("cache_config_info", "num_pages").value * page_size)),
                   .host_tokens = as_tokens(page.sum("hicache_host_total_tokens").value),
                   .block_tokens = as_count(page_size)};
  if (const std::optional<double> cached = page.total("cached_tokens_total")) metrics.hits = {0, *cached};
  metrics.weight_updates = page.total("weight_load_duration_seconds").value_or(0);  // Of its last update.
  metrics.aborts = page.total("num_aborted_requests_total").value_or(0);
}

double number_at(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_number() ? value.get<double>() : 0;
}

CacheShape shape_of_cache(const Json& info, double ranks) {
  const Json& states = member(info, "internal_states");
  const Json& memory = member(states.is_array() && !states.empty() ? states.front() : states, "memory_usage");
  const double gpu = ranks * number_at(info, "max_total_num_tokens");
  CacheShape cache{.gpu_tokens = as_tokens(gpu),
                   .block_tokens = as_count(number_at(info, "page_size")),
                   .needs_checkpoints =
                       member(info, "uses_mamba_radix_cache") == true || number_at(memory, "token_capacity_swa") > 0};
  if (member(info, "disable_radix_cache") == true) {
    cache.gpu_tokens = 1;
  } else if (member(info, "enable_hierarchical_cache") == true &&
             member(info, "hicache_host_memory_mode") != "buffer_only") {
    // The host's size is in GB, and the GPU's in GiB.
    const double host_gb = number_at(info, "hicache_size"), gpu_gb = 1.074 * number_at(memory, "kvcache");
    cache.host_tokens =
        as_tokens(gpu * (host_gb > 0 && gpu_gb > 0 ? host_gb / gpu_gb : number_at(info, "hicache_ratio")));
    cache.host_takes_evicted = member(info, "hicache_write_policy") == "write_back";
  }
  return cache;
}

EngineSetup read_sglang_setup(const Json& info, std::optional<std::uint32_t> rank) {
  const double ranks = rank ? 1 : std::max(number_at(info, "dp_size"), 1.0);
  const auto endpoint = [&](std::string_view key) {
    const std::uint32_t port = as_count(number_at(member(info, "kv_events"), key));
    return port == 0 || ranks > 1 ? "" : fmt::format("tcp://*:{}", port + rank.value_or(0));
  };
  return {.cache = shape_of_cache(info, ranks),
          .events = endpoint("endpoint_port_base"),
          .replay = endpoint("replay_endpoint_port_base"),
          // New weights from a disk give the model the name of their path.
          .served_name = text_at(info, "served_model_name"),
          // Its session-aware cache would keep the blocks until someone closed the session.
          .stamps_from_body = member(info, "enable_session_radix_cache") == false};
}

bool read_sglang_capabilities(const CapabilityPages& pages) {
  const auto either_page = [&](std::string_view route, std::string_view older) {
    const Json page = try_parse_json(pages.body(route));
    return page.is_object() ? page : try_parse_json(pages.body(older));
  };
  const Json model = either_page("/model_info", "/get_model_info");
  const Json server = either_page("/server_info", "/get_server_info");
  if (!model.contains("model_path") && !server.contains("tp_size")) return false;
  pages.text("model", "revision", member(server, "revision"));
  pages.text("model", "path", member(model, "model_path"));
  pages.text("tokenizer", "identifier", member(model, "tokenizer_path"));
  pages.text("kv_cache", "dtype", member(server, "kv_cache_dtype"));
  pages.size("kv_cache", "block_size", member(server, "page_size"));
  pages.size("parallelism", "tensor_parallel_size", member(server, "tp_size"));
  pages.size("parallelism", "pipeline_parallel_size", member(server, "pp_size"));
  pages.size("parallelism", "data_parallel_size", member(server, "dp_size"));
  return true;
}

}  // namespace

EngineKind sglang_kind() {
  return {.engine = Engine::sglang,
          .name = "SGLang",
          .owner = "sglang",
          .metrics_prefix = "sglang:",
          .read_metrics = read_sglang_metrics,
          .setup_routes = {"/server_info", "/get_server_info"},
          .read_setup = read_sglang_setup,
          .capability_routes = {"/model_info", "/get_model_info", "/server_info", "/get_server_info"},
          .read_capabilities = read_sglang_capabilities,
          .health_generates = true,
          .version_routes = {"/model_info", "/get_model_info"},
          .labels_replies = true,
          .pause_route = "/ready",
          .says_paused = [](unsigned status, const Json&) { return status == 503; },
          .hides_aborts_in = {{Api::messages}},
          .busy_words = {"The request queue is full", "The request is aborted by a higher priority request",
                         "Request waiting timeout reached"},
          .hides_busy_words_in = {{Api::messages}},
          .names_adapters_by_base = true,
          .salt = EngineKind::Salt::needed_by_all,
          .lacks_salt_in = {{Api::messages}},
          .renders_billing_block = true,
          .has_running_usage = true};
}

}  // namespace kvroute
