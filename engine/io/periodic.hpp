#pragma once

#include <string>

#include "engine/io/loop.hpp"

namespace kvroute::io {

// Runs a step again and again, until it is stopped or its loop stops. A step that throws is logged and runs again a
// second later, so no fault ends a background job for good. Thread: the loop's.
class Periodic {
 public:
  // Returns when it wants to run next.
  using Step = std::function<Task<Time>()>;

  explicit Periodic(Loop& loop) : loop_(loop), wake_(loop) {}

  // Runs the first step at once. This object must outlive the loop's thread, unless `step` holds a share of it.
  void start(std::string name, Step step) { loop_.spawn(run(std::move(name), std::move(step))); }
  // The same for a step that never waits.
  void start(std::string name, Duration interval, std::function<void()> step);
  // Runs the next step as soon as the present one has ended.
  void wake() { wake_.notify(); }
  void stop() {
    cancel.request();
    wake();
  }

  bool is_stopped() const { return cancel.requested() || loop_.stopping(); }
  bool has_run() const { return has_run_; }
  // Whether it is stopped, and its last step is over.
  bool has_ended() const { return has_ended_; }

  Cancel cancel;  // For the calls that a step makes.

 private:
  Task<> run(std::string name, Step step);

  Loop& loop_;
  Signal wake_;
  bool has_run_ = false;
  bool has_ended_ = false;
};

}  // namespace kvroute::io
