#include "registry/estimates/shared_costs.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/median.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kForCurve = 384, kEnoughCalm = 12, kForWorker = 24, kFewestForWorker = 3, kMostSamples = 16'384;
constexpr std::size_t kFewestToBearOut = 3;
constexpr double kLargestErrorBorneOut = 0.3;
constexpr double kLeastDifference = 0.18;  // Between a worker and the usual one, as a logarithm.
constexpr double kMostSlowness = 200, kLeastShareOfPrior = 0.02;
constexpr std::uint32_t kLargestChunk = 32'768;

}  // namespace

SharedCosts::SharedCosts(const std::optional<CostModel>& stated, const std::optional<LearnedCosts>& earlier)
    : prior_(stated.value_or(CostModel())),
      curve_(earlier ? earlier->costs : prior_),
      is_stated_(stated.has_value()),
      next_review_(earlier ? kForWorker : kFewestToBearOut) {}

bool SharedCosts::add(WorkerKey worker, const CostSample& sample) {
  entries_.push_front({worker, sample});
  // Where every step has a full chunk, the cost of a step cannot be told from that of its tokens. So such a stretch of
  // a stream counts only while there are hardly any others.
  const bool is_saturated =
      sample.prompt_tokens == 0 && 2 * sample.others_tokens > prior_.chunk_tokens * (sample.steps + 1);
  std::deque<Entry>& kind = is_saturated ? saturated_ : calm_;
  kind.push_front(entries_.front());
  if (calm_.size() > kForCurve) calm_.pop_back();
  saturated_.resize(std::min(saturated_.size(), calm_.size() < kEnoughCalm ? kForCurve : 0));
  return ++added_ >= next_review_;
}

void SharedCosts::review(std::size_t workers) {
  const std::size_t kept = std::clamp(2 * kForWorker * workers, kForCurve, kMostSamples);
  if (entries_.size() > kept) entries_.resize(kept);
  // So the work for each sample is bounded, whatever the size of the fleet.
  next_review_ = added_ + 1 + entries_.size() / 6;
  fit_curve();
  fit_factors();
}

void SharedCosts::fit_curve() {
  std::vector<CostSample> samples;
  samples.reserve(calm_.size() + saturated_.size());
  for (const std::deque<Entry>* kind : {&calm_, &saturated_}) {
    for (const auto& [worker, sample] : *kind) {
      samples.push_back(sample);
      if (const auto own = factors_.find(worker); own != factors_.end()) samples.back().seconds /= own->second.measured;
    }
  }
  curve_ = fit_costs(samples, prior_, curve_, entries_.size() < kForCurve ? 4 : 1);
  // The chunk is not linear in the times, so each review tries a larger or a smaller one. One below the prior's would
  // make the router hold more requests, and the cost of a token can stand in for it.
  CostModel other = curve_;
  other.chunk_tokens = std::clamp(++reviews_ % 2 == 0 ? curve_.chunk_tokens / 2 : curve_.chunk_tokens * 2,
                                  prior_.chunk_tokens, std::max(prior_.chunk_tokens, kLargestChunk));
  other = fit_costs(samples, prior_, other, 1);
  curve_ = fit_costs(samples, prior_, curve_, 1);
  error_ = error_of(curve_, samples);
  if (const double error = error_of(other, samples); samples.size() > kForWorker && error < 0.97 * error_)
    std::tie(curve_, error_) = std::tie(other, error);
  keeps_prior_ =
      is_stated_ && error_of(prior_, samples) < 1.2 * error_ + 0.02 + 0.3 / static_cast<double>(samples.size());
}

void SharedCosts::fit_factors() {
  std::unordered_map<WorkerKey, std::vector<double>> ratios;
  for (const auto& [worker, sample] : entries_) {
    std::vector<double>& own = ratios[worker];
    if (own.size() < kForWorker && sample.doubtful_tokens * curve_.token_s < sample.seconds / 4)
      own.push_back(std::log((sample.seconds + 1e-3) / (sample.predicted_s(keeps_prior_ ? prior_ : curve_) + 1e-3)));
  }
  std::erase_if(ratios, [](const auto& each) { return each.second.size() < kFewestForWorker; });
  factors_.clear();
  usual_factor_ = 1;
  if (ratios.empty()) return;
  std::vector<double> medians;
  medians.reserve(ratios.size());
  for (const auto& [worker, own] : ratios) medians.push_back(median(own));
  const double usual = median(medians);
  const auto factor_for = [](double difference, double least) {
    return std::abs(difference) < least ? 1 : std::clamp(std::exp(difference), 1 / kMostSlowness, kMostSlowness);
  };
  usual_factor_ = factor_for(usual, kLeastDifference);
  for (auto& [worker, own] : ratios) {
    const double middle = median(own);
    for (double& ratio : own) ratio = std::abs(ratio - middle);
    const double noise = 4 * std::max(median(own), std::min(error_, 0.2)) / std::sqrt(static_cast<double>(own.size()));
    factors_[worker] = {factor_for(middle - usual, noise / 2),
                        factor_for(middle - usual, std::max(kLeastDifference, noise))};
  }
}

std::optional<LearnedCosts> SharedCosts::of(WorkerKey worker) const {
  if (reviews_ == 0) return std::nullopt;
  const auto own = factors_.find(worker);
  const double factor = usual_factor_ * (own == factors_.end() ? 1 : own->second.clear);
  CostModel costs = (keeps_prior_ ? prior_ : curve_).slowed(factor);
  costs.lag_s *= factor;
  // However little work a worker shows, a cache hit and a small batch stay worth something.
  const CostModel least = prior_.slowed(kLeastShareOfPrior);
  for (const auto cost : {&CostModel::step_s, &CostModel::token_s, &CostModel::decode_s})
    costs.*cost = std::max(costs.*cost, least.*cost);
  return LearnedCosts{costs, error_, entries_.size() >= kFewestToBearOut && error_ < kLargestErrorBorneOut};
}

}  // namespace kvroute
