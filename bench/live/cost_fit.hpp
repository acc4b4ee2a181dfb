// Fits a cost model to timed requests, each of which had its worker to itself.
#pragma once

#include <span>
#include <vector>

#include "registry/estimates/cost_model.hpp"

namespace kvroute::bench {

// One prompt's times to the first token: when it was new, and when it was sent again.
struct TimedPrompt {
  double tokens = 0, cold_s = 0;
  double cached_tokens = 0, warm_s = 0;
};

// Sets the costs of prompts and the lag. `costs` must have its step_s and its chunk_tokens.
void fit_prefill(std::span<const TimedPrompt> prompts, CostModel& costs);

}  // namespace kvroute::bench
