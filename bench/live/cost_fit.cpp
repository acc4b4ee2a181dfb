#include "bench/live/cost_fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace kvroute::bench {
namespace {

// The amounts of lag, of tokens read, of tokens computed and of pairs of tokens.
using Terms = std::array<double, 4>;

struct Equation {
  Terms terms;
  double seconds;
  double scale;  // The time that was measured, since errors count as shares of it.
};

// Non-negative least squares, one unknown at a time. A row that fits badly then counts less, since a busy machine makes
// some times far too long.
Terms solve(const std::vector<Equation>& equations) {
  constexpr int kRounds = 4, kSweeps = 3000;
  Terms costs{};
  const auto error_of = [&costs](const Equation& each) {
    double error = each.seconds;
    for (std::size_t i = 0; i < costs.size(); ++i) error -= costs.at(i) * each.terms.at(i);
    return error;
  };
  std::vector<double> weights(equations.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t e = 0; e < equations.size(); ++e) {
      const double scale = equations[e].scale, off = round == 0 ? 0 : std::abs(error_of(equations[e])) / scale;
      weights[e] = 1 / (scale * scale * std::max(off, 0.1));
    }
    for (int step = 0; step < kSweeps * static_cast<int>(costs.size()); ++step) {
      const std::size_t i = static_cast<std::size_t>(step) % costs.size();
      double slope = 0, curve = 1e-30;
      for (std::size_t e = 0; e < equations.size(); ++e) {
        slope += weights[e] * equations[e].terms.at(i) * error_of(equations[e]);
        curve += weights[e] * equations[e].terms.at(i) * equations[e].terms.at(i);
      }
      costs.at(i) = std::max(costs.at(i) + slope / curve, 0.0);
    }
  }
  return costs;
}

}  // namespace

void fit_prefill(std::span<const TimedPrompt> prompts, CostModel& costs) {
  std::vector<Equation> equations;
  const auto add = [&](double from, double to, double seconds) {
    const double steps_s = std::ceil(std::max(to - from, 1.0) / costs.chunk_tokens) * costs.step_s;
    equations.push_back({{1, to, to - from, (to * to - from * from) / 2}, seconds - steps_s, seconds});
  };
  for (const TimedPrompt& each : prompts) {
    add(0, each.tokens, each.cold_s);
    // An engine with large blocks may have reused more of the last one than it says.
    constexpr double kFewTokens = 64;
    if (each.tokens - each.cached_tokens <= kFewTokens) add(each.cached_tokens, each.tokens, each.warm_s);
  }
  const Terms fitted = solve(equations);
  costs.lag_s = fitted[0];
  costs.prompt_s = fitted[1];
  costs.token_s = fitted[2];
  costs.attention_s = fitted[3];
}

}  // namespace kvroute::bench
