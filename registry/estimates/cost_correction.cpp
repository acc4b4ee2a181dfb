#include "registry/estimates/cost_correction.hpp"

#include <algorithm>

namespace kvroute {
namespace {

constexpr double kSmallestFactor = 0.02, kLargestCostFactor = 200;
// Tokenizers take 1 to 10 µs a token. Less than the first figure cannot be told from noise.
constexpr double kSmallestPromptS = 1e-6, kLargestPromptS = 100e-6;

struct Weighted {
  double value, weight;
};

double weighted_median(std::vector<Weighted>& items) {
  std::ranges::sort(items, {}, &Weighted::value);
  double total = 0;
  for (const Weighted& item : items) total += item.weight;
  // No sample can carry the vote alone, however long its prompt.
  const auto vote = [most = total / 3](const Weighted& item) { return std::min(item.weight, most); };
  double below = 0;
  for (const Weighted& item : items) below -= vote(item) / 2;
  for (const Weighted& item : items) {
    below += vote(item);
    if (below >= 0) return item.value;
  }
  return items.back().value;
}

}  // namespace

void CostCorrection::observe_prefill(const Sample& sample, double stated_prompt_s) {
  prefills_.add(sample);
  was_sampled_ = true;
  fit_factor(prompt_s_.value_or(stated_prompt_s));
}

void CostCorrection::observe_prompt(const Sample& sample, double stated_prompt_s) {
  prompts_.add(sample);
  was_sampled_ = true;
  const std::optional<double> before = prompt_s_;
  fit_prompt_cost();
  if (prompt_s_ != before) fit_factor(prompt_s_.value_or(stated_prompt_s));
}

void CostCorrection::fit_factor(double prompt_s) {
  if (!has_prefills()) return;
  std::vector<Weighted> ratios;
  ratios.reserve(prefills_.all().size());
  for (const Sample& sample : prefills_.all()) {
    // A wrong second term must not be able to explain the whole prefill away.
    const double prefill_s = std::max(sample.observed_s - prompt_s * sample.prompt_tokens, sample.observed_s / 4);
    ratios.push_back({prefill_s / sample.predicted_s, sample.predicted_s});
  }
  // Requests that share a step share its time unevenly, so only the mean is true. But a stall must not count in full.
  const double median = weighted_median(ratios);
  double sum = 0, weights = 0;
  for (const auto [ratio, weight] : ratios) {
    sum += std::clamp(ratio, median / 2, median * 2) * weight;
    weights += weight;
  }
  const double mean = sum / weights;
  measured_factor_ = std::clamp(mean, kSmallestFactor, kLargestCostFactor);
  if (!adopt_if_close(1) && !adopt_if_close(factor_)) factor_ = measured_factor_;
}

bool CostCorrection::adopt_if_close(double factor) {
  const bool is_close = measured_factor_ > 0.75 * factor && measured_factor_ < 1.33 * factor;
  if (is_close) factor_ = factor;
  return is_close;
}

void CostCorrection::fit_prompt_cost() {
  if (!has_prompts()) return;
  std::vector<Weighted> costs;
  costs.reserve(prompts_.all().size());
  for (const Sample& sample : prompts_.all())
    costs.push_back({(sample.observed_s - factor_ * sample.predicted_s) / sample.prompt_tokens, sample.prompt_tokens});
  const double median = weighted_median(costs);
  prompt_s_ = median < kSmallestPromptS ? 0 : std::min(median, kLargestPromptS);
}

void CostCorrection::assume(const CostCorrection& measured) {
  if (!has_prefills() && measured.has_prefills()) factor_ = measured.factor_;
  if (!has_prompts() && measured.has_prompts()) prompt_s_ = measured.prompt_s_;
}

}  // namespace kvroute
