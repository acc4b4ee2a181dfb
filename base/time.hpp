#pragma once

#include <chrono>

namespace kvroute {

using Duration = std::chrono::nanoseconds;
// A reading of a monotonic clock, real or simulated. The core is told the time and never reads it.
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr Time kNever = Time::max();

constexpr double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }
constexpr Duration from_seconds(double seconds) {
  return std::chrono::round<Duration>(std::chrono::duration<double>(seconds));
}

}  // namespace kvroute
