#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "registry/estimates/recent_samples.hpp"

namespace kvroute {

// The bytes in a token, for each pool and model. A figure is adopted only while most recent samples agree on it.
class TokenSizes {
 public:
  static constexpr double kDefault = 4, kSmallest = 0.5, kLargest = 16;

  void observe(std::uint32_t pool, std::string_view model, double bytes, double tokens);
  // Stands until samples agree on another figure.
  void assume(std::uint32_t pool, std::string_view model, double size) { estimate_for(pool, model).value = size; }
  std::optional<double> learned(std::uint32_t pool, std::string_view model) const;
  void forget(std::uint32_t pool) {
    if (pool < pools_.size()) pools_[pool].clear();
  }

 private:
  struct Sample {
    double bytes, tokens;
    double size() const { return bytes / tokens; }
  };
  struct Estimate {
    RecentSamples<Sample, 32> samples;
    std::optional<double> value;
  };

  Estimate& estimate_for(std::uint32_t pool, std::string_view model);

  static constexpr std::size_t kMaxModelsInPool = 1024;
  std::vector<std::map<std::string, Estimate, std::less<>>> pools_;
};

}  // namespace kvroute
