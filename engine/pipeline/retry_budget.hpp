#pragma once

#include <mutex>

#include "engine/config/config.hpp"

namespace kvroute {

// Keeps retries from multiplying the load of a fleet that is failing: a share of the requests, and a floor each
// second. Both can be saved up, since a worker that dies fails many requests at once. Thread-safe.
class RetryBudget {
 public:
  // `requests` is the count of all so far.
  bool take(const RetryConfig& config, std::uint64_t requests, Time now);

 private:
  std::mutex mutex_;
  std::optional<Time> last_;
  std::uint64_t requests_ = 0;
  double by_time_ = 0, by_requests_ = 0;
};

}  // namespace kvroute
