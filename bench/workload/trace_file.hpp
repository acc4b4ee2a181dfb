#pragma once

#include "bench/workload/workload.hpp"

namespace kvroute::bench {

// Of a trace's timestamps.
enum class TimeUnit { unstated, milliseconds, seconds };

// Reads a trace in Mooncake's format, one JSON object a line, or RAGPulse's folder. Throws InputError with the line and
// the field.
Workload read_trace(const std::string& path, std::uint32_t block_tokens, TimeUnit unit = TimeUnit::unstated);
Workload parse_trace(std::string_view text, const std::string& name, std::uint32_t block_tokens,
                     TimeUnit unit = TimeUnit::unstated);

}  // namespace kvroute::bench
