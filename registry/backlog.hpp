#pragma once

#include <cstdint>
#include <deque>

#include "registry/time.hpp"

namespace kvroute {

// The prefills booked on one worker that have not given their first token, oldest first.
class Backlog {
 public:
  struct Prefill {
    std::uint64_t id;
    std::uint32_t tokens;  // Uncached.
    double seconds;        // Predicted.
  };

  void add(const Prefill& prefill, Time now);
  void remove(std::uint64_t id, Time now);

  std::uint32_t count() const { return static_cast<std::uint32_t>(prefills_.size()); }
  std::uint64_t tokens() const { return tokens_; }
  double booked_s() const { return booked_s_; }
  // Less what the oldest has probably done by now. That one is never taken for finished until it says so.
  double remaining_s(Time now) const;

 private:
  std::deque<Prefill> prefills_;
  std::uint64_t tokens_ = 0;
  double booked_s_ = 0;
  Time oldest_since_;
};

}  // namespace kvroute
