#include "engine/engines/engine_kind.hpp"

#include <fmt/core.h>

#include <array>

#include "base/hash.hpp"

namespace kvroute {
namespace {

// A server that is not known may be a proxy in front of vLLM, which lists its events at no cost to itself.
EngineKind unknown_kind(Engine engine) {
  const EngineKind vllm = vllm_kind();
  EngineKind kind{.engine = engine, .setup_routes = vllm.setup_routes, .read_setup = vllm.read_setup};
  if (engine == Engine::other) return kind;
  // Hosted APIs refuse a field that they do not know. A server that gives no name may be any engine.
  kind.salt = EngineKind::Salt::unknown;
  kind.lacks_salt_in = {{Api::messages}};
  kind.version_routes = sglang_kind().version_routes;
  kind.version_routes.insert(kind.version_routes.begin(), vllm.version_routes.begin(), vllm.version_routes.end());
  return kind;
}

}  // namespace

const EngineKind& engine_kind(Engine engine) {
  static const std::array kinds = {unknown_kind(Engine::unnamed), vllm_kind(), sglang_kind(), llama_cpp_kind(),
                                   unknown_kind(Engine::other)};
  return kinds.at(static_cast<std::size_t>(engine));
}

std::span<const EngineKind* const> known_engines() {
  static const std::vector<const EngineKind*> known = [] {
    std::vector<const EngineKind*> all;
    for (auto i = static_cast<int>(Engine::unnamed) + 1; i < static_cast<int>(Engine::other); ++i)
      all.push_back(&engine_kind(static_cast<Engine>(i)));
    return all;
  }();
  return known;
}

const EngineKind& engine_with_version_route(std::string_view route) {
  for (const EngineKind* kind : known_engines()) {
    if (std::ranges::count(kind->version_routes, route) != 0) return *kind;
  }
  return engine_kind(Engine::other);
}

std::optional<EngineMetrics> read_engine_metrics(std::string_view text, std::optional<std::uint32_t> rank) {
  for (const EngineKind* kind : known_engines()) {
    const MetricsPage page(text, kind->metrics_prefix, rank);
    EngineMetrics metrics;
    if (text.find(kind->metrics_prefix) != std::string_view::npos) kind->read_metrics(page, metrics);
    if (!page.has_shown_any() && metrics.max_adapters == 0) continue;
    metrics.prompt_tokens = page.total("prompt_tokens_total").value_or(0);
    if (metrics.hits && metrics.hits->tokens == 0) metrics.hits->tokens = metrics.prompt_tokens;
    for (const MetricSample& start : find_samples(text, "process_start_time_seconds"))
      metrics.instance = mix(metrics.instance, static_cast<std::uint64_t>(std::clamp(start.value, 0.0, 1e15)));
    return metrics;
  }
  return std::nullopt;
}

// Only the start counts, since other errors quote the request.
bool says_busy(std::string_view message) {
  if (message.starts_with("503: ")) message.remove_prefix(5);
  return std::ranges::any_of(known_engines(), [message](const EngineKind* kind) {
    return std::ranges::any_of(kind->busy_words, [message](auto words) { return message.starts_with(words); });
  });
}

bool says_no_such_rank(std::string_view message, std::uint32_t rank) {
  return message.starts_with(fmt::format("data_parallel_rank {} is out of range", rank));
}

}  // namespace kvroute
