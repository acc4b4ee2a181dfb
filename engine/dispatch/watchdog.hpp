#pragma once

#include <thread>

#include "base/time.hpp"
#include "engine/plugin_host/call_monitor.hpp"

namespace kvroute {

// A plugin call that never returns holds the router's lock for ever, and cannot be interrupted. So this names the
// plugin and ends the process with status 1, for a supervisor to start it again.
class Watchdog {
 public:
  explicit Watchdog(Duration timeout);

  CallMonitor& monitor() { return monitor_; }

 private:
  CallMonitor monitor_;
  std::jthread thread_;
};

}  // namespace kvroute
