#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "base/hash.hpp"

namespace kvroute::bench {

// The standard library's distributions differ between implementations; one seed must give one workload everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : seed_(mix(seed, 0)) {}

  std::uint64_t bits() { return mix(seed_, ++draws_); }
  // In (0, 1].
  double unit() { return static_cast<double>((bits() >> 11U) + 1) * 0x1p-53; }
  std::uint32_t between(std::uint32_t low, std::uint32_t high) {
    return low + static_cast<std::uint32_t>(bits() % (high - low + 1));
  }
  double exponential(double mean) { return -mean * std::log(unit()); }

  // Log-normal around `median`, from 1 to `max`.
  std::uint32_t length(double median, double sigma, std::uint32_t max) {
    const double radius = std::sqrt(-2 * std::log(unit()));
    const double normal = radius * std::cos(2 * std::numbers::pi * unit());
    return static_cast<std::uint32_t>(std::clamp<double>(median * std::exp(sigma * normal), 1, max));
  }

 private:
  std::uint64_t seed_;
  std::uint64_t draws_ = 0;
};

// Picks rank k of `count` with a chance proportional to 1 / (k + 1)^exponent.
class Zipf {
 public:
  Zipf(std::size_t count, double exponent) {
    double sum = 0;
    for (std::size_t k = 1; k <= count; ++k) cumulative_.push_back(sum += std::pow(static_cast<double>(k), -exponent));
  }
  std::uint32_t pick(Random& random) const {
    return static_cast<std::uint32_t>(std::ranges::lower_bound(cumulative_, random.unit() * cumulative_.back()) -
                                      cumulative_.begin());
  }

 private:
  std::vector<double> cumulative_;
};

}  // namespace kvroute::bench
