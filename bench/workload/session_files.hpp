#pragma once

#include "bench/workload/workload.hpp"

namespace kvroute::bench {

// Reads sessions for a closed loop from a file or a folder of files: a session in each, a session on each line, or a
// recording of requests. docs/harness.md has the formats. Throws InputError with the file and the field.
Workload read_sessions(const std::string& path, bool with_subagents, std::uint32_t recorded_block_tokens);

// Makes every length `factor` times smaller, and the blocks too, so that the hits stay as they are.
void shrink_sessions(Workload& workload, std::uint32_t factor);

}  // namespace kvroute::bench
