#pragma once

#include <algorithm>
#include <optional>

#include "base/time.hpp"
#include "registry/estimates/recent_samples.hpp"

namespace kvroute {

// The time that a token's KV takes from one worker to another, as recent transfers have shown it.
class LinkSpeed {
 public:
  // Until then: the usual KV at 25 GB/s, after the time that a transfer takes however small it is.
  static constexpr double kDefaultTokenS = 5e-6, kLatencyS = 0.02;

  void observe(double token_s, Time now) {
    if (now > forgotten_at_) samples_ = {};
    forgotten_at_ = now + kKept;
    samples_.add(token_s);
    // Whatever else a request has waited for can only have added to its sample.
    std::vector<double> sorted = samples_.all();
    std::ranges::sort(sorted);
    token_s_ = sorted[(sorted.size() - 1) / 4];
  }

  std::optional<double> token_s(std::size_t fewest_samples, Time now) const {
    return now <= forgotten_at_ && samples_.added() >= fewest_samples ? std::optional(token_s_) : std::nullopt;
  }

 private:
  // A link that looks slow is not used, and so could never show that it has recovered.
  static constexpr std::chrono::minutes kKept{15};

  RecentSamples<double, 16> samples_;
  double token_s_ = 0;
  Time forgotten_at_ = Time::min();
};

}  // namespace kvroute
