#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

// What vLLM, SGLang or llama.cpp says of itself at /metrics.
struct EngineMetrics {
  std::uint32_t running = 0;
  std::uint32_t waiting = 0;
  double kv_use = 0;               // From 0 to 1.
  std::uint64_t cache_tokens = 0;  // 0 if it does not say.
  std::uint32_t block_tokens = 0;  // Likewise.
  bool asleep = false;
  double prompt_tokens = 0;  // Since it started.
  std::vector<std::string> running_adapters;
  std::size_t adapter_slots = 0;  // 0 without adapters.
};

// Of one data-parallel rank, or over all. Nothing if the text has none of their metrics.
std::optional<EngineMetrics> read_engine_metrics(std::string_view text, std::optional<std::uint32_t> rank = {});

}  // namespace kvroute
