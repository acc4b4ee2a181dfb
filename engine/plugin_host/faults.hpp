#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace kvroute {

// One plugin instance's faults. It goes into quarantine when ten come in a row, or when they take more than a tenth of
// the time, since every request waits behind them. Each tenant's faults are counted apart, and put it in quarantine
// for that tenant's requests. A fault counts against all only if the one before it was another tenant's.
class Faults {
 public:
  // Returns whether it is worth a line in the log. The count doubles between lines, so that none can flood it.
  bool note(std::string what, std::string_view tenant, Duration took, Time now);
  void note_sound(std::string_view tenant, Time now);
  void pardon();

  // For any request at all.
  bool quarantined(Time now) const { return now < all_.until || !quarantined_tenants(now).empty(); }
  bool quarantined_for(std::string_view tenant, Time now) const;
  // Whether it is for the time that this tenant's own requests have taken, while others need the plugin.
  bool is_too_costly_for(std::string_view tenant, Time now) const;
  // Those with a quarantine of their own, unless there is one for all. The anonymous one is empty.
  std::vector<std::string> quarantined_tenants(Time now) const;
  bool has_ever_worked() const { return sound_[0].second != Time::min(); }
  std::uint64_t count() const { return count_; }
  const std::string& last() const { return last_; }

 private:
  struct Run {
    std::uint32_t in_a_row = 0;
    Duration excess{};            // What its faults have taken, beyond their share of the time.
    std::uint32_t in_excess = 0;  // The faults since there was none.
    Time last_at = Time::min();
    Time until = Time::min();
    bool is_for_time = false;

    // Returns whether a quarantine has begun, or has become one for time.
    bool add(Duration took, Time now);
    void end_row();
  };

  // Null if there are too many.
  Run* run_of(std::string_view tenant, Time now);
  const Run* own_quarantine(std::string_view tenant, Time now) const;

  Run all_;
  std::map<std::string, Run, std::less<>> by_tenant_;
  // The last two tenants that it has worked for, and when.
  std::array<std::pair<std::string, Time>, 2> sound_{{{"", Time::min()}, {"", Time::min()}}};
  std::uint64_t count_ = 0;
  std::string last_, last_tenant_;
};

}  // namespace kvroute
