#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>

#include "base/time.hpp"

namespace kvroute {

// The prefills booked on one worker that have not given their first token, oldest first.
class Backlog {
 public:
  struct Sum {
    std::uint32_t count = 0;
    std::uint64_t tokens = 0;  // Uncached.
    double seconds = 0;        // Predicted.
  };
  struct Prefill {
    std::uint64_t id;  // Rises from one to the next.
    std::uint32_t tokens;
    double seconds;
    bool streamed;
    double pairs = 0;      // Of its tokens and earlier ones.
    double latency_s = 0;  // Beside `seconds`. It holds up no other.
  };

  void add(const Prefill& prefill, Time now);
  // Returns for how long it was the oldest, if that is known to be the time that it took.
  std::optional<Duration> remove(std::uint64_t id, Time now);

  // There must be one.
  const Prefill& oldest() const { return prefills_.front(); }
  const Sum& all() const { return all_; }
  const Sum& streams() const { return streams_; }
  // What the oldest has probably done by now. It is never taken for finished until it says so.
  double done_s(Time now) const {
    return all_.count == 0 ? 0 : std::min(to_seconds(now - oldest_since_), 0.95 * prefills_.front().seconds);
  }
  // How much longer than predicted the oldest has taken, if it is a stream.
  double overdue_s(Time now) const {
    if (all_.count == 0 || !prefills_.front().streamed) return 0;
    return std::max(to_seconds(now - oldest_since_) - prefills_.front().seconds - prefills_.front().latency_s, 0.0);
  }

 private:
  std::deque<Prefill> prefills_;
  Sum all_, streams_;
  Time oldest_since_;
  bool since_is_guessed_ = false;
};

}  // namespace kvroute
