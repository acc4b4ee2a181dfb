#pragma once

#include <atomic>
#include <cstdint>

namespace kvroute {

// What happened outside the routing core, since start-up.
struct Counters {
  std::atomic<std::uint64_t> kv_loads = 0;
  std::atomic<std::uint64_t> kv_loads_failed = 0;
};

}  // namespace kvroute
