#pragma once

#include <algorithm>
#include <cmath>

#include "base/time.hpp"

namespace kvroute {

// The time that replies have lately taken for their tokens, over that of their decode steps alone. The rest has gone to
// other requests' prefills, or is the error of the costs.
class Pace {
 public:
  void note(double took_s, double steps_s) {
    replies_ = kKept * replies_ + 1;
    took_s_ = kKept * took_s_ + took_s;
    steps_s_ = kKept * steps_s_ + steps_s;
  }
  // 0 before any reply has been timed.
  double token_s(double step_s) const { return steps_s_ > 0 ? step_s * took_s_ / steps_s_ : 0; }
  // The time that one has usually taken.
  double reply_s() const { return replies_ > 0 ? took_s_ / replies_ : 1; }

 private:
  static constexpr double kKept = 0.98;
  double replies_ = 0, took_s_ = 0, steps_s_ = 0;
};

// The share of the time that has gone to one kind of work, over about the last two replies.
class RecentShare {
 public:
  void add(double seconds, const Pace& pace, Time now) {
    seconds_ = value(pace, now) * span_s(pace) + seconds;
    at_ = std::max(at_, now);
  }
  double value(const Pace& pace, Time now) const {
    return seconds_ * std::exp(-std::max(to_seconds(now - at_), 0.0) / span_s(pace)) / span_s(pace);
  }

 private:
  static double span_s(const Pace& pace) { return 2 * pace.reply_s() + 1e-3; }

  double seconds_ = 0;
  Time at_;
};

}  // namespace kvroute
