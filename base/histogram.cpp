#include "base/histogram.hpp"

#include <algorithm>

namespace kvroute {
namespace {

constexpr std::array<double, Histogram::kBounds> kUpperEnds = [] {
  constexpr std::array kSteps = {10.0, 15.0, 20.0, 30.0, 50.0, 70.0};
  std::array<double, Histogram::kBounds> ends{};
  double decade = 1;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    ends[i] = kSteps[i % kSteps.size()] * decade / 1e7;
    if (i % kSteps.size() == kSteps.size() - 1) decade *= 10;
  }
  return ends;
}();

}  // namespace

double Histogram::bound_s(std::size_t bucket) { return kUpperEnds.at(bucket); }

void Histogram::add(double seconds) {
  ++count_;
  sum_s_ += seconds;
  ++buckets_[static_cast<std::size_t>(std::ranges::lower_bound(kUpperEnds, seconds) - kUpperEnds.begin())];
}

Histogram Histogram::since(const Histogram& earlier) const {
  if (earlier.count_ > count_) return *this;
  Histogram added;
  added.count_ = count_ - earlier.count_;
  added.sum_s_ = sum_s_ - earlier.sum_s_;
  for (std::size_t i = 0; i < buckets_.size(); ++i)
    added.buckets_[i] = buckets_[i] - std::min(buckets_[i], earlier.buckets_[i]);
  return added;
}

double Histogram::quantile_s(double share) const {
  double left = share * static_cast<double>(count_);
  for (std::size_t i = 0; i < kBounds; ++i) {
    const auto here = static_cast<double>(buckets_[i]);
    if (here != 0 && left <= here) {
      const double low = i == 0 ? 0 : kUpperEnds[i - 1];
      return low + (kUpperEnds[i] - low) * left / here;
    }
    left -= here;
  }
  return count_ == 0 ? 0 : kUpperEnds.back();
}

}  // namespace kvroute
