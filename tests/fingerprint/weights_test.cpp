#include "fingerprint/weights.hpp"

#include <cmath>
#include <random>

#include <nlohmann/json.hpp>
#include "support.hpp"

namespace kvroute {
namespace {

// A model whose likeliest logits are near `size`. Its kernel errs by `error`, and rounds to multiples of `step`.
WeightsSignature weighed(std::uint32_t model, double size, double step, double error, std::uint32_t kernel = 0) {
  std::mt19937 weights(model), kernels(kernel);
  std::uniform_real_distribution<double> spread(0, 3), errors(-error, error);
  WeightsSignature signature;
  for (std::size_t i = 0; i < kSignaturePrompts.size(); ++i) {
    WeightsSignature::Answer& answer = signature.answers.emplace_back();
    double sum = 0;
    for (const char* token : {"a", "b", "c", "d", "e"}) {
      const double logit = size - spread(weights) + errors(kernels);
      sum += std::exp((answer.logprobs[token] = step == 0 ? logit : step * std::round(logit / step)) - size);
    }
    for (auto& [token, value] : answer.logprobs) value -= size + std::log(2 * sum);
  }
  return signature;
}

TEST(Weights, RoundingNeverKeepsTheSameWeightsApartAndOtherWeightsNeverPass) {
  check_property([] {
    const auto model = static_cast<std::uint32_t>(any_below(1'000'000));
    const double step = std::ldexp(1.0, -any_below(8, 2));
    const WeightsSignature exact = weighed(model, 20, 0, 0), rounded = weighed(model, 20, step, step / 2, 1);
    for (const WeightsSignature& other : {exact, weighed(model, 20, step, step / 2, 2)})
      RC_ASSERT(distance(rounded, other) <= tolerance_between(rounded, other));
    const WeightsSignature unrelated = weighed(model + 1, 20, step, 0);
    RC_ASSERT(distance(rounded, unrelated) > tolerance_between(rounded, unrelated));
    RC_ASSERT(tolerance_between(exact, exact) < 0.049);
  });
}

TEST(Weights, RawLogitsAgreeWithTheLogProbabilitiesOfTheSameWeights) {
  const WeightsSignature usual = weighed(1, 20, 0, 0);
  for (const double offset : {25.0, -100.0}) {
    WeightsSignature raw = usual;
    for (WeightsSignature::Answer& answer : raw.answers) {
      for (auto& [token, value] : answer.logprobs) value += offset;
    }
    EXPECT_NEAR(distance(WeightsSignature::read(raw.json()).value(), usual), 0, 1e-9);
  }
}

}  // namespace
}  // namespace kvroute
