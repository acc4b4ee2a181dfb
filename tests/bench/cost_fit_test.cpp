#include "bench/live/cost_fit.hpp"

#include <cmath>

#include "support.hpp"

namespace kvroute::bench {
namespace {

// The engine reuses whole blocks of `reused_block` tokens, and counts its hits in those of `stated_block`.
CostModel fitted_to(double prompt_s, double reused_block, double stated_block) {
  CostModel costs;
  std::vector<TimedPrompt> prompts;
  for (int i = 0; i < 19; ++i) {
    const double tokens = std::floor(16 * std::exp2(0.5 * i));
    const auto hit = [tokens](double block) { return std::floor((tokens - 1) / block) * block; };
    const auto seconds = [&](double from) {
      return std::ceil((tokens - from) / costs.chunk_tokens) * costs.step_s + 30e-6 * (tokens - from) +
             prompt_s * tokens + 1e-9 * (tokens * tokens - from * from) / 2;
    };
    prompts.push_back({tokens, seconds(0), hit(stated_block), seconds(hit(reused_block))});
  }
  fit_prefill(prompts, costs);
  return costs;
}

TEST(CostFit, TellsComputedTokensFromReadOnesWhateverTheSizeOfTheBlocks) {
  for (const double prompt_s : {0.0, 2e-6}) {
    for (const auto& [reused, stated] : {std::pair(1, 1), {16, 16}, {512, 512}, {1, 512}}) {
      const CostModel costs = fitted_to(prompt_s, reused, stated);
      EXPECT_NEAR(costs.token_s, 30e-6, 0.3e-6) << reused << " " << stated;
      EXPECT_NEAR(costs.prompt_s, prompt_s, 0.3e-6) << reused << " " << stated;
    }
  }
}

TEST(CostFit, WithNoHitAtAllTheCostIsThatOfComputing) { EXPECT_NEAR(fitted_to(0, 1e6, 1e6).token_s, 30e-6, 0.3e-6); }

}  // namespace
}  // namespace kvroute::bench
