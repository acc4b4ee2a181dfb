#include "registry/estimates/cost_fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/median.hpp"

namespace kvroute {
namespace {

enum Term : std::uint8_t { step, decode, context, token, attention, prompt, lag, kTerms };
using Terms = std::array<double, kTerms>;
constexpr std::array<double CostModel::*, kTerms> kCosts = {
    &CostModel::step_s,      &CostModel::decode_s, &CostModel::context_s, &CostModel::token_s,
    &CostModel::attention_s, &CostModel::prompt_s, &CostModel::lag_s};

// No clock tells less than this apart, over a network.
constexpr double kShortestS = 1e-3;
// As shares of a time: the least noise that is believed, and that at which a doubt counts at its face value.
constexpr double kLeastNoise = 0.002, kUsualNoise = 0.05;
// Tokenizers take 1 to 10 µs a token, on any GPU.
constexpr double kUsualPromptS = 10e-6;
// Samples overlap in time and share the model's faults, so beyond this many they outweigh the prior no further.
constexpr double kIndependentSamples = 128;

Terms terms_of(const CostModel& costs) {
  Terms terms{};
  std::ranges::transform(kCosts, terms.begin(), [&](auto cost) { return costs.*cost; });
  return terms;
}

Terms amounts_of(const CostSample& sample, std::uint32_t chunk_tokens, double of_others = 1) {
  const double steps = sample.steps + std::ceil(sample.chunked_tokens / chunk_tokens);
  return {steps,
          steps * sample.batch,
          steps * sample.context,
          sample.tokens + of_others * sample.others_tokens,
          sample.pairs + of_others * sample.others_pairs,
          sample.prompt_tokens,
          sample.prompt_tokens > 0 ? 1. : 0.};
}

double dot(const Terms& a, const Terms& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

// The time against which a sample's error counts.
double yardstick_s(const CostSample& sample, double predicted_s, const CostModel& costs) {
  const double token_s = costs.token_s + costs.attention_s * (sample.pairs + sample.others_pairs) /
                                             std::max(sample.tokens + sample.others_tokens, 1.0);
  // A prompt meets the steps at a chance moment, and engines differ in how they cut it.
  const double step_s =
      sample.chunked_tokens > 0 ? costs.decode_step_s(std::max(sample.batch, 1.0), sample.context) : 0;
  return std::max({sample.seconds, predicted_s, kShortestS}) +
         (sample.doubtful_tokens * token_s + step_s / 2) / kUsualNoise;
}

// A request that happens to be slow also sees more prefills pass, which would look like their cost. So the fit goes by
// an instrumental variable: the prefills that their rate would have brought in the time that the request should take.
Terms instruments_of(const CostSample& sample, const CostModel& costs) {
  constexpr double kLargestShare = 0.9;
  const double seconds = std::max(sample.seconds, kShortestS);
  const double others_s = costs.token_s * sample.others_tokens + costs.attention_s * sample.others_pairs;
  const double due_s = (sample.predicted_s(costs) - others_s) / (1 - std::min(others_s / seconds, kLargestShare));
  return amounts_of(sample, costs.chunk_tokens, std::clamp(due_s / seconds, 0.25, 4.0));
}

// The prior, made as much slower as the samples are. Prefills are bound by arithmetic and steps by memory, so each has
// a factor of its own.
Terms scaled_prior(std::span<const CostSample> samples, const CostModel& prior) {
  Terms mean = terms_of(prior);
  std::vector<double> of_prefills, of_steps;
  for (const CostSample& sample : samples) {
    const double predicted_s = std::max(sample.predicted_s(prior), 1e-9);
    const double prefill_s = prior.token_s * sample.tokens + prior.attention_s * sample.pairs;
    if (2 * prefill_s > predicted_s && 2 * sample.tokens > sample.prompt_tokens) {
      of_prefills.push_back(sample.seconds / predicted_s);
    } else if (sample.steps >= 2) {
      of_steps.push_back(sample.seconds / predicted_s);
    }
  }
  if (of_prefills.empty() && of_steps.empty()) return mean;
  const double prefills = median(of_prefills.empty() ? of_steps : of_prefills);
  const double steps = of_steps.empty() ? prefills : median(of_steps);
  for (const Term term : {step, decode, context}) mean.at(term) *= steps;
  for (const Term term : {token, attention}) mean.at(term) *= prefills;
  return mean;
}

// How far each cost may be from the prior. One that the samples have drawn far above it may go further, since hardware
// differs by factors.
Terms leeway(const Terms& mean, const Terms& now) {
  const CostModel usual;
  const double step_s = std::max(mean[step], 1e-6), token_s = std::max({mean[token], now[token], 1e-9});
  const Terms least = {step_s,
                       step_s * usual.decode_s / usual.step_s,
                       step_s * usual.context_s / usual.step_s,
                       token_s,
                       token_s * usual.attention_s / usual.token_s,
                       kUsualPromptS,
                       now[lag] + 2 * usual.lag_s + step_s};
  Terms result{};
  for (std::size_t i = 0; i < kTerms; ++i) result.at(i) = std::max({least.at(i), mean.at(i), now.at(i)});
  result[step] = step_s;
  result[prompt] = std::max(kUsualPromptS, mean[prompt]);
  return result;
}

// The normal equations, whose diagonal the prior keeps from 0.
struct Equations {
  std::array<Terms, kTerms> left{};
  Terms right{};

  void add(const Terms& instruments, const Terms& amounts, double seconds, double weight) {
    for (std::size_t i = 0; i < kTerms; ++i) {
      const double weighted = weight * instruments.at(i);
      for (std::size_t j = 0; j < kTerms; ++j) left.at(i).at(j) += weighted * amounts.at(j);
      right.at(i) += weighted * seconds;
    }
  }

  // Gauss-Jordan elimination.
  Terms solved() const {
    auto [rows, result] = *this;
    for (std::size_t pivot = 0; pivot < kTerms; ++pivot) {
      for (std::size_t i = 0; i < kTerms; ++i) {
        const double factor = i == pivot ? 0 : rows.at(i).at(pivot) / rows.at(pivot).at(pivot);
        for (std::size_t j = pivot; j < kTerms; ++j) rows.at(i).at(j) -= factor * rows.at(pivot).at(j);
        result.at(i) -= factor * result.at(pivot);
      }
    }
    for (std::size_t i = 0; i < kTerms; ++i) result.at(i) /= rows.at(i).at(i);
    return result;
  }

  // While an unknown comes out negative, the lowest is held at 0.
  Terms solved_not_negative() {
    for (;;) {
      const Terms result = solved();
      const auto lowest = static_cast<std::size_t>(std::ranges::min_element(result) - result.begin());
      if (!(result.at(lowest) < 0)) return result;
      for (Terms& row : left) row.at(lowest) = 0;
      left.at(lowest) = {};
      left.at(lowest).at(lowest) = 1;
      right.at(lowest) = 0;
    }
  }
};

// One weighted least-squares step. The weights are Huber's, by how well `now` fits each sample.
CostModel refit(std::span<const CostSample> samples, const Terms& mean, CostModel now) {
  const Terms costs = terms_of(now), unit = leeway(mean, costs);
  std::vector<double> yardsticks_s, errors;
  yardsticks_s.reserve(samples.size());
  errors.reserve(samples.size());
  for (const CostSample& sample : samples) {
    const double predicted_s = dot(amounts_of(sample, now.chunk_tokens), costs);
    yardsticks_s.push_back(yardstick_s(sample, predicted_s, now));
    errors.push_back(std::abs(sample.seconds - predicted_s) / yardsticks_s.back());
  }
  const auto count = static_cast<double>(samples.size());
  // A few samples fit closely whatever their noise.
  const double noise = std::max(1.5 * median(errors), kLeastNoise + (2 * kUsualNoise + 2 / count) / count);
  Equations equations;
  for (std::size_t s = 0; s < samples.size(); ++s) {
    Terms amounts = amounts_of(samples[s], now.chunk_tokens), instruments = instruments_of(samples[s], now);
    for (Terms* each : {&amounts, &instruments}) std::ranges::transform(*each, unit, each->begin(), std::multiplies());
    const double variance = noise * std::max(noise, errors[s]) * yardsticks_s[s] * yardsticks_s[s];
    equations.add(instruments, amounts, samples[s].seconds, std::min(kIndependentSamples / count, 1.0) / variance);
  }
  for (std::size_t i = 0; i < kTerms; ++i) {
    equations.left.at(i).at(i) += 1;
    equations.right.at(i) += mean.at(i) / unit.at(i);
  }
  const Terms fitted = equations.solved_not_negative();
  if (!std::isfinite(dot(fitted, unit))) return now;
  for (std::size_t i = 0; i < kTerms; ++i) now.*kCosts.at(i) = fitted.at(i) * unit.at(i);
  return now;
}

}  // namespace

double CostSample::predicted_s(const CostModel& costs) const {
  return dot(amounts_of(*this, costs.chunk_tokens), terms_of(costs));
}

double error_of(const CostModel& costs, std::span<const CostSample> samples) {
  double errors = 0, weights = 1e-9;
  for (const CostSample& sample : samples) {
    const double predicted_s = sample.predicted_s(costs), against_s = yardstick_s(sample, predicted_s, costs);
    errors += std::abs(sample.seconds - predicted_s) / against_s;
    weights += std::max({sample.seconds, predicted_s, kShortestS}) / against_s;
  }
  return errors / weights;
}

CostModel fit_costs(std::span<const CostSample> samples, const CostModel& prior, const CostModel& start, int rounds) {
  if (samples.empty()) return start;
  const Terms mean = scaled_prior(samples, prior);
  CostModel costs = start;
  for (int round = 0; round < rounds; ++round) costs = refit(samples, mean, costs);
  return costs;
}

}  // namespace kvroute
