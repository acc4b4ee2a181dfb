#include "bench/live/cost_fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace kvroute::bench {
namespace {

// The amounts of lag, of tokens computed, of tokens read and of pairs of tokens. Where the times cannot tell two terms
// apart, the earlier one gets the cost.
using Terms = std::array<double, 4>;

struct Equation {
  Terms terms;
  double seconds;
  double scale;  // The time that was measured, since errors count as shares of it.
};

double error_of(const Equation& equation, const Terms& costs) {
  return equation.seconds - std::inner_product(costs.begin(), costs.end(), equation.terms.begin(), 0.0);
}

struct Fit {
  Terms costs{};
  double error = 0;  // The sum of each equation's, as a share of its time.
};

// Non-negative least squares, one unknown at a time. A row that fits badly then counts less, since a busy machine makes
// some times far too long.
Fit solve(const std::vector<Equation>& equations) {
  constexpr int kRounds = 4, kSweeps = 3000;
  Terms costs{};
  std::vector<double> weights(equations.size());
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t e = 0; e < equations.size(); ++e) {
      const double scale = equations[e].scale, off = round == 0 ? 0 : std::abs(error_of(equations[e], costs)) / scale;
      weights[e] = 1 / (scale * scale * std::max(off, 0.1));
    }
    for (int step = 0; step < kSweeps * static_cast<int>(costs.size()); ++step) {
      const std::size_t i = static_cast<std::size_t>(step) % costs.size();
      double slope = 0, curve = 1e-30;
      for (std::size_t e = 0; e < equations.size(); ++e) {
        slope += weights[e] * equations[e].terms.at(i) * error_of(equations[e], costs);
        curve += weights[e] * equations[e].terms.at(i) * equations[e].terms.at(i);
      }
      costs.at(i) = std::max(costs.at(i) + slope / curve, 0.0);
    }
  }
  Fit fit{costs};
  for (const Equation& each : equations) fit.error += std::abs(error_of(each, costs)) / each.scale;
  return fit;
}

enum class Reuse { as_stated, all_but_one_token };

Fit fit_with(Reuse reuse, std::span<const TimedPrompt> prompts, const CostModel& costs) {
  std::vector<Equation> equations;
  const auto add = [&](double from, double to, double seconds) {
    const double steps_s = std::ceil(std::max(to - from, 1.0) / costs.chunk_tokens) * costs.step_s;
    equations.push_back({{1, to - from, to, (to * to - from * from) / 2}, seconds - steps_s, seconds});
  };
  for (const TimedPrompt& each : prompts) {
    add(0, each.tokens, each.cold_s);
    add(reuse == Reuse::as_stated ? each.cached_tokens : each.tokens - 1, each.tokens, each.warm_s);
  }
  return solve(equations);
}

}  // namespace

// An engine that counts its hits in whole blocks may also have reused the rest, which only the times can show.
void fit_prefill(std::span<const TimedPrompt> prompts, CostModel& costs) {
  const Fit stated = fit_with(Reuse::as_stated, prompts, costs),
            whole = fit_with(Reuse::all_but_one_token, prompts, costs);
  const Terms& fitted = whole.error + 0.01 < 0.8 * stated.error ? whole.costs : stated.costs;
  costs.lag_s = fitted[0];
  costs.token_s = fitted[1];
  costs.prompt_s = fitted[2];
  costs.attention_s = fitted[3];
}

}  // namespace kvroute::bench
