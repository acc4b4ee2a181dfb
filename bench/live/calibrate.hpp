#pragma once

#include "bench/live/replay.hpp"
#include "registry/estimates/cost_model.hpp"

namespace kvroute::bench {

struct Calibration {
  CostModel costs;
  std::uint64_t cache_tokens = 0;  // 0 if unknown, as is the next.
  std::size_t batch_limit = 0;
  std::vector<std::string> advice;  // In sentences.
};

// Measures the first of the settings' addresses, which should have no other traffic, for about `seconds`. Throws
// std::runtime_error if it does not answer.
Calibration calibrate(ReplaySettings settings, double seconds);

}  // namespace kvroute::bench
