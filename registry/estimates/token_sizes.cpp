#include "registry/estimates/token_sizes.hpp"

#include <algorithm>

namespace kvroute {
namespace {

// A few wild counts can agree by chance, so a figure that is far from the usual needs more witnesses.
constexpr std::size_t kFewestSamples = 3, kFewestForUnusual = 6;
// Prose, code and JSON differ by less than this under one tokenizer.
constexpr double kAgreement = 1.5;
// Once the window is full, one more sample changes little, so the sorting is done for every so many.
constexpr std::size_t kSamplesPerReview = 4;

}  // namespace

TokenSizes::Estimate& TokenSizes::estimate_for(std::uint32_t pool, std::string_view model) {
  if (pool >= pools_.size()) pools_.resize(pool + 1);
  auto& models = pools_[pool];
  if (models.size() > kMaxModelsInPool) models.clear();
  auto found = models.find(model);
  if (found == models.end()) found = models.emplace(model, Estimate()).first;
  return found->second;
}

void TokenSizes::observe(std::uint32_t pool, std::string_view model, double bytes, double tokens) {
  Estimate& estimate = estimate_for(pool, model);
  estimate.samples.add({bytes, tokens});
  const std::vector<Sample>& samples = estimate.samples.all();
  const std::size_t added = estimate.samples.added();
  if (added < kFewestSamples || (added > samples.size() && added % kSamplesPerReview != 0)) return;

  std::vector<double> sizes(samples.size());
  std::ranges::transform(samples, sizes.begin(), &Sample::size);
  std::ranges::nth_element(sizes, sizes.begin() + std::ssize(sizes) / 2);
  const double median = sizes[sizes.size() / 2];
  Sample sum{};
  std::size_t agreeing = 0;
  for (const Sample& sample : samples) {
    if (sample.size() > median * kAgreement || sample.size() < median / kAgreement) continue;
    sum = {sum.bytes + sample.bytes, sum.tokens + sample.tokens};
    ++agreeing;
  }
  const bool is_usual = sum.size() >= kDefault / 2 && sum.size() <= kDefault * 2;
  const bool has_majority =
      agreeing >= (is_usual ? kFewestSamples : kFewestForUnusual) && 2 * agreeing > samples.size();
  if (has_majority && sum.size() >= kSmallest && sum.size() <= kLargest) estimate.value = sum.size();
}

std::optional<double> TokenSizes::learned(std::uint32_t pool, std::string_view model) const {
  if (pool >= pools_.size()) return std::nullopt;
  const auto found = pools_[pool].find(model);
  return found == pools_[pool].end() ? std::nullopt : found->second.value;
}

}  // namespace kvroute
