#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "base/time.hpp"

namespace kvroute {

// One plugin instance's faults. A run of them puts it in quarantine.
class Faults {
 public:
  // Returns whether it is worth a line in the log. The count doubles between lines, so that none can flood it.
  bool note(std::string what, Time now) {
    last_ = std::move(what);
    if (++in_a_row_ >= kBeforeQuarantine) quarantined_until_ = now + kQuarantine;
    return std::has_single_bit(++count_) || quarantined(now);
  }
  void note_sound() { in_a_row_ = 0; }
  void pardon() {
    in_a_row_ = 0;
    quarantined_until_ = Time::min();
  }

  bool quarantined(Time now) const { return now < quarantined_until_; }
  std::uint64_t count() const { return count_; }
  const std::string& last() const { return last_; }

 private:
  static constexpr std::uint32_t kBeforeQuarantine = 10;
  static constexpr std::chrono::seconds kQuarantine{30};

  std::uint64_t count_ = 0;
  std::uint32_t in_a_row_ = 0;
  std::string last_;
  Time quarantined_until_ = Time::min();
};

}  // namespace kvroute
