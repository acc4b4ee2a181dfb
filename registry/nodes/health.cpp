#include "registry/nodes/health.hpp"

#include <algorithm>

namespace kvroute {

void Health::asked(Time now, Duration timeout) {
  if (awaited_++ == 0) silent_since_ = now - earlier_silence_;
  // One long reply proves nothing.
  if (++asked_since_answer_ >= 2) stalls_at_ = std::min(stalls_at_, silent_since_ + timeout);
}

void Health::answered(Time now) {
  asked_since_answer_ = --awaited_;
  answered_at_ = now;
  silent_since_ = now;
  earlier_silence_ = {};
  stalls_at_ = kNever;
  if (!ejected(now)) on_trial_ = false;
}

bool Health::went_unanswered(Time now) {
  if (--awaited_ != 0) return false;
  const bool had_stalled = stalled(now);
  earlier_silence_ = now - silent_since_;
  stalls_at_ = kNever;
  return had_stalled;
}

void Health::note_pace(Duration per_token, Time now) {
  if (per_token > pace_ && now < pace_until_) return;
  pace_ = per_token;
  pace_until_ = now + std::chrono::seconds(3);
}

void Health::eject(const HealthPolicy& policy, Time now) {
  ejected_until_ = now + policy.ejection * (1 << std::min(relapses_++, 3U));
  on_trial_ = true;
  ++ejections_;
  slow_start_ = policy.slow_start;
  warm_at_ = slow_start_ == Duration() ? Time::min() : ejected_until_ + slow_start_;
}

void Health::forgive(Time now) {
  succeeded();
  ejected_until_ = backs_off_until_ = Time::min();
  on_trial_ = false;
  asked_since_answer_ = 0;
  silent_since_ = now;
  earlier_silence_ = {};
  stalls_at_ = kNever;
}

void Health::start(const HealthPolicy& policy, Time now) {
  forgive(now);
  slow_start_ = policy.slow_start;
  warm_at_ = now + slow_start_;
}

}  // namespace kvroute
