#pragma once

#include <cstddef>
#include <vector>

namespace kvroute {

// The last `kLimit` samples, in no order. Estimates are made from such a window and not from a running mean, so that a
// wild sample can be outvoted.
template <class Sample, std::size_t kLimit>
class RecentSamples {
 public:
  void add(const Sample& sample) {
    if (samples_.size() < kLimit) samples_.emplace_back();
    samples_[added_++ % kLimit] = sample;
  }
  const std::vector<Sample>& all() const { return samples_; }
  std::size_t added() const { return added_; }

 private:
  std::vector<Sample> samples_;
  std::size_t added_ = 0;
};

}  // namespace kvroute
