#include "engine/dispatch/watchdog.hpp"

#include <condition_variable>

#include "base/log.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

// Looks are counted, not time, so that a process that was stopped for a while is not taken for a hung one.
constexpr int kLooks = 10;

void watch(const std::stop_token& stop, CallMonitor& monitor, Duration timeout) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  while (!never.wait_for(lock, stop, timeout / kLooks, [&] { return stop.stop_requested(); })) {
    const std::optional<CallMonitor::Stuck> stuck = monitor.look(kLooks);
    if (!stuck) continue;
    log::write_now(log::Level::error,
                   fmt::format("watchdog: the plugin {} has not returned from {} for {:g} s; ending the process",
                               printable(stuck->plugin), stuck->call, to_seconds(timeout)));
    std::_Exit(1);
  }
}

}  // namespace

Watchdog::Watchdog(Duration timeout)
    : thread_([this, timeout](const std::stop_token& stop) { watch(stop, monitor_, timeout); }) {}

}  // namespace kvroute
