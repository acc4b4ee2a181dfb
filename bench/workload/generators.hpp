#pragma once

#include "bench/workload/workload.hpp"

namespace kvroute::bench {

// A built-in workload; docs/harness.md describes each. `requests` of 0 gives its usual length. Throws InputError.
Workload generate_workload(const std::string& name, std::uint64_t seed, std::size_t requests = 0);

// Coding agents' sessions, for a closed loop.
Workload generate_sessions(std::uint64_t seed);

}  // namespace kvroute::bench
