#include "engine/pipeline/retry_budget.hpp"

namespace kvroute {
namespace {

constexpr double kSavedSeconds = 10;
constexpr double kSavedRequests = 5000;

}  // namespace

bool RetryBudget::take(const RetryConfig& config, std::uint64_t requests, Time now) {
  const std::scoped_lock lock(mutex_);
  // Threads may come here in another order than they read their figures in.
  now = std::max(now, last_.value_or(now));
  requests = std::max(requests, requests_);
  const double seconds = last_ ? to_seconds(now - *last_) : kSavedSeconds;
  by_time_ = std::min(by_time_ + seconds * config.min_per_s, kSavedSeconds * config.min_per_s);
  by_requests_ = std::min(by_requests_ + static_cast<double>(requests - requests_) * config.budget,
                          kSavedRequests * config.budget);
  last_ = now;
  requests_ = requests;
  double& source = by_time_ >= 1 ? by_time_ : by_requests_;
  if (source < 1) return false;
  --source;
  return true;
}

}  // namespace kvroute
