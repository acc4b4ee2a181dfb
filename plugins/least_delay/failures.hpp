#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace least_delay {

// A worker that fails at once looks idle, and would draw every request. So a run of failures counts as a delay, which
// fades, so that the worker is tried again. One failure may be the request's fault, and counts for nothing.
class Failures {
 public:
  void note(bool failed) {
    in_a_row_ = failed ? std::min(in_a_row_ + 1, kMostCounted) : 0;
    is_new_ = true;
  }

  double delay_s(double now_s) {
    if (in_a_row_ < 2) return 0;
    if (is_new_) last_s_ = now_s;
    is_new_ = false;
    const double faded = (now_s - last_s_) / (kFadeS * in_a_row_);
    return faded >= 1 ? 0 : std::exp2(in_a_row_) * (1 - faded);
  }

 private:
  static constexpr std::uint32_t kMostCounted = 6;
  static constexpr double kFadeS = 1;

  std::uint32_t in_a_row_ = 0;
  bool is_new_ = false;
  double last_s_ = 0;
};

}  // namespace least_delay
