#pragma once

#include <algorithm>
#include <cstdint>

#include "base/time.hpp"

namespace kvroute {

struct HealthPolicy {
  std::uint32_t eject_after = 5;                // Failures in a row; 0 for never.
  Duration ejection = std::chrono::seconds(5);  // Doubles with each relapse, up to eight times this.
  Duration stall = std::chrono::seconds(10);    // The shortest silence that counts against a worker.
  Duration slow_start{};
};

// What a worker's answers say of it, whatever its health check says. After an ejection it is on trial: it gets one
// request at a time until it has answered one.
class Health {
 public:
  // It is stalled if it answers neither this request nor another within `timeout`.
  void asked(Time now, Duration timeout);
  // One of these two follows each asked(). The second returns whether it has stalled and nobody waits for it any more.
  void answered(Time now);
  bool went_unanswered(Time now);

  void succeeded() { failures_ = relapses_ = errors_ = 0; }
  // An attempt has ended in an error, whoever is to blame. Returns the errors in a row.
  std::uint32_t had_error() { return ++errors_; }
  bool has_errors() const { return errors_ != 0; }
  // It is passed over until then, while any other worker will do.
  void back_off(Time until) { backs_off_until_ = std::max(backs_off_until_, until); }
  bool is_backing_off(Time now) const { return now < backs_off_until_; }
  // The time for a token, in the quickest of its streams of the last few seconds that it had any.
  void note_pace(Duration per_token, Time now);
  Duration pace() const { return pace_; }
  Time answered_at() const { return answered_at_; }
  // Returns the failures in a row.
  std::uint32_t failed() { return ++failures_; }
  void eject(const HealthPolicy& policy, Time now);
  // Its record is clean from now on.
  void forgive(Time now);
  // It is new, or back: its record is clean, and its share of requests grows over the slow start.
  void start(const HealthPolicy& policy, Time now);

  bool ejected(Time now) const { return now < ejected_until_; }
  Time silent_since() const { return silent_since_; }
  bool stalled(Time now) const { return now >= stalls_at_; }

  bool is_trusted(Time now) const { return !ejected(now) && !stalled(now) && (!on_trial_ || awaited_ == 0); }
  // Of the requests, those that it may be offered: from 0.1 to 1.
  double share(Time now) const {
    return now >= warm_at_ ? 1 : std::max(1 - to_seconds(warm_at_ - now) / to_seconds(slow_start_), 0.1);
  }
  std::uint64_t ejections() const { return ejections_; }

 private:
  Time ejected_until_ = Time::min();
  Time stalls_at_ = kNever;
  Time backs_off_until_ = Time::min();
  Time answered_at_ = Time::min();
  Time warm_at_ = Time::min();
  bool on_trial_ = false;
  std::uint32_t awaited_ = 0;
  std::uint32_t asked_since_answer_ = 0;
  std::uint32_t failures_ = 0;
  std::uint32_t errors_ = 0;
  std::uint32_t relapses_ = 0;
  std::uint64_t ejections_ = 0;
  Time silent_since_;
  Duration earlier_silence_{};  // Towards clients who gave up.
  Duration slow_start_{};
  Duration pace_ = Duration::max();
  Time pace_until_ = Time::min();
};

}  // namespace kvroute
