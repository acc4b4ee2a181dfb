#pragma once

#include "engine/routing/stages.hpp"

namespace kvroute {

// Times the placing of one request, for its pool's metrics and for the watch on slow strategies.
class DecisionTimer {
 public:
  DecisionTimer(const RouterSettings& settings, Stages& stages) : settings_(settings), stages_(stages) {
    stages_.take_time();
  }

  void stop(Pool& pool, const kvr_decision& decision, Time now) {
    const Duration took = read() - started_;
    pool.stats->decision.add(to_seconds(took));
    if (const Duration own = took - stages_.take_time(); own > settings_.slow_decision) pool.note_slow(own, now);
    if (decision.action < KVR_DEFER) pool.note_sound(now);
  }

 private:
  Time read() const { return settings_.stopwatch != nullptr ? settings_.stopwatch() : Time(); }

  const RouterSettings& settings_;
  Stages& stages_;
  const Time started_ = read();
};

}  // namespace kvroute
