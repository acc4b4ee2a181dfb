#include "engine/gate/same_weights.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace kvroute {
namespace {

Ruling differ(std::string_view field, std::string reason) {
  return {.verdict = Compatibility::incompatible, .reason = std::move(reason), .fields = {field}};
}

double tolerance_of(const GatePolicy& policy, const WeightsSignature& a, const WeightsSignature& b) {
  return policy.weights_tolerance.value_or(tolerance_between(a, b));
}

// A step of training can be smaller than what two kernels disagree by. But a worker's own earlier signature had the
// same kernels, so it shows that the other worker still has the weights that this one has left.
bool has_left_behind(const EngineTraits& moved, const WeightsSignature& now, const WeightsSignature& other) {
  const double apart = distance(now, other);
  return is_beyond_noise(now, other) && std::ranges::any_of(moved.former, [&](const WeightsSignature& former) {
           return distance(former, other) < apart / 2;
         });
}

}  // namespace

Ruling compare_weights(const EngineTraits& a, const EngineTraits& b, const GatePolicy& policy) {
  constexpr std::size_t kMaxLabelBytes = 80;
  const bool has_labels = !a.version().empty() && !b.version().empty() && !policy.ignores(kWeightVersion);
  if (has_labels && a.version() != b.version()) {
    return differ(kWeightVersion,
                  fmt::format("{} differs ({} against {})", kWeightVersion, printable(a.version(), kMaxLabelBytes),
                              printable(b.version(), kMaxLabelBytes)));
  }
  const bool is_labelled_alike = has_labels && a.version() != kUnlabelled;
  if (!policy.measures_weights || !a.weights || !b.weights) {
    if ((a.has_new_weights == b.has_new_weights && a.rounds == b.rounds) || is_labelled_alike) return {};
    return differ(kWeightsField,
                  "they have not had the same updates of their weights, and no label says that they agree");
  }
  if (have_other_tokenizers(*a.weights, *b.weights))
    return differ("tokenizer", "the tokenizer differs (they count the same prompts differently)");
  const double apart = distance(*a.weights, *b.weights), tolerance = tolerance_of(policy, *a.weights, *b.weights);
  if (apart > tolerance) {
    return differ(kWeightsField,
                  fmt::format("the weights differ (their signatures are {:.3f} apart, and the tolerance is {:.3g})",
                              apart, tolerance));
  }
  if (!is_labelled_alike && (has_left_behind(a, *a.weights, *b.weights) || has_left_behind(b, *b.weights, *a.weights)))
    return differ(kWeightsField, "the weights differ (one has the weights that the other had before an update)");
  return {.verdict = Compatibility::compatible};
}

bool may_share_adapter(const EngineTraits& a, const EngineTraits& b, std::string_view adapter,
                       const GatePolicy& policy) {
  if (adapter.empty() || !policy.measures_weights || !a.weights || !b.weights) return true;
  const auto left = a.adapters.find(adapter), right = b.adapters.find(adapter);
  if (left == a.adapters.end() || right == b.adapters.end()) return false;
  const std::optional<WeightsSignature>&one = left->second.weights, &other = right->second.weights;
  return one && other && distance(*one, *other) <= tolerance_of(policy, *one, *other);
}

}  // namespace kvroute
