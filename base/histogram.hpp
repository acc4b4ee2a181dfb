#pragma once

#include <array>
#include <cstdint>

namespace kvroute {

// Durations, counted in six buckets a decade from 1 µs to 700 s.
class Histogram {
 public:
  static constexpr std::size_t kBounds = 54;
  // The upper end of a bucket. One more bucket holds the rest.
  static double bound_s(std::size_t bucket);

  void add(double seconds);
  // What has been added since this was `earlier`.
  Histogram since(const Histogram& earlier) const;

  std::uint64_t count() const { return count_; }
  std::uint64_t count_in(std::size_t bucket) const { return buckets_.at(bucket); }
  double sum_s() const { return sum_s_; }
  // Interpolated inside a bucket, so it can be a third off. 0 if there is nothing.
  double quantile_s(double share) const;

 private:
  std::uint64_t count_ = 0;
  double sum_s_ = 0;
  std::array<std::uint64_t, kBounds + 1> buckets_{};
};

}  // namespace kvroute
