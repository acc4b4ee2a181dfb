// RAGPulse: a week of retrieval traffic, as a folder with 0_trace.jsonl and a file of lengths for each kind of chunk.
#pragma once

#include "bench/workload/workload.hpp"

namespace kvroute::bench {

// `path` is the folder, or its 0_trace.jsonl.
bool is_ragpulse(const std::string& path);
// Passages and search results become documents, whose text and KV both KDNs have. Throws InputError.
Workload read_ragpulse(const std::string& path);

}  // namespace kvroute::bench
