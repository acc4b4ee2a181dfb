// Fits a cost model to timed work. The router feeds it with its traffic, and `calibrate` with a designed load.
#pragma once

#include <span>

#include "registry/estimates/cost_model.hpp"

namespace kvroute {

// What a worker did in `seconds`. Its steps run back to back, so that time is the sum of what each amount costs.
struct CostSample {
  double seconds = 0;
  double steps = 0;               // Beside those of `chunked_tokens`.
  double chunked_tokens = 0;      // Prompt tokens that were waited for, a chunk in each step.
  double batch = 0, context = 0;  // The requests that decoded in the mean step, and the tokens behind them.
  double tokens = 0, pairs = 0;   // Of its own prefill.
  double others_tokens = 0, others_pairs = 0;  // Of those that came meanwhile, or were ahead of it.
  double doubtful_tokens = 0;                  // By about how many those tokens may be wrong.
  double prompt_tokens = 0;                    // That were tokenized. If there are any, the time includes one lag.

  void add_prefill(double from, double to) {
    tokens += to - from;
    pairs += (to * to - from * from) / 2;
  }
  double predicted_s(const CostModel& costs) const;
};

// The usual error of the costs' predictions, as a share of the time.
double error_of(const CostModel& costs, std::span<const CostSample> samples);

// Least squares with no negative cost, in which a wild sample counts little. What the samples cannot tell apart keeps
// the proportions of `prior`. The search begins at `start`, whose chunk is kept.
CostModel fit_costs(std::span<const CostSample> samples, const CostModel& prior, const CostModel& start, int rounds);

}  // namespace kvroute
