#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "registry/nodes/engine_state.hpp"

namespace kvroute {

// What vLLM, SGLang or llama.cpp says of itself at /metrics.

// Of one data-parallel rank, or over all. Nothing if the text has none of their metrics.
std::optional<EngineMetrics> read_engine_metrics(std::string_view text, std::optional<std::uint32_t> rank = {});

}  // namespace kvroute
