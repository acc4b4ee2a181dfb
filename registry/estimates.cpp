#include "registry/estimates.hpp"

namespace kvroute {

void FadingRatio::add(double numerator, double denominator) {
  constexpr double kKept = 0.98;
  numerator_ = kKept * numerator_ + numerator;
  denominator_ = kKept * denominator_ + denominator;
  samples_ = std::min(samples_ + 1, 3);
}

std::optional<double> FadingRatio::value() const {
  return samples_ == 3 && denominator_ > 0 ? std::optional(numerator_ / denominator_) : std::nullopt;
}

void CostCorrection::observe(double observed_s, double predicted_s) {
  // One stall must not pass for a slow worker.
  ratio_.add(std::min(observed_s, 10 * factor_ * predicted_s), predicted_s);
  has_news_ = true;
  const double ratio = ratio_.value().value_or(factor_);
  // Closer than this, the samples' noise would do more harm than the error.
  factor_ = ratio > 0.75 && ratio < 1.33 ? 1 : std::clamp(ratio, 0.02, 200.0);
}

void CacheCorrection::scale(double change) { factor_ = std::clamp(factor_ * change, 0.001, 16.0); }

double CacheCorrection::move_to(double factor, int direction) {
  const double before = factor_;
  if (factor == before) return 1;
  scale(factor / before);
  step_ = std::clamp(step_ * (direction == -direction_ ? 0.5 : 1.2), 0.02, 0.3);
  direction_ = direction;
  return factor_ / before;
}

void TokenSizes::observe(std::string_view model, double bytes, double tokens) {
  if (models_.size() > kMaxModels) models_.clear();
  auto found = models_.find(model);
  if (found == models_.end()) found = models_.emplace(model, FadingRatio()).first;
  found->second.add(bytes, std::clamp(tokens, bytes / 16, bytes * 2));
}

std::optional<double> TokenSizes::learned(std::string_view model) const {
  const auto found = models_.find(model);
  return found == models_.end() ? std::nullopt : found->second.value();
}

void ResidentAdapters::use(std::string_view adapter) {
  std::erase(names_, adapter);
  names_.emplace(names_.begin(), adapter);
  if (names_.size() > slots_) names_.resize(slots_);
}

void ResidentAdapters::report(const std::vector<std::string>& running, std::size_t slots) {
  slots_ = std::clamp<std::size_t>(std::max(slots, running.size()), 1, 256);
  if (names_.size() > slots_) names_.resize(slots_);
  for (const std::string& adapter : running) use(adapter);
}

}  // namespace kvroute
