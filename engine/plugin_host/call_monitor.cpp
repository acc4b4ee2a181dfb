#include "engine/plugin_host/call_monitor.hpp"

namespace kvroute {

CallMonitor::Calls::Calls(CallMonitor* monitor, std::string plugin) : monitor_(monitor), plugin_(std::move(plugin)) {
  if (monitor_ == nullptr) return;
  const std::scoped_lock lock(monitor_->mutex_);
  monitor_->instances_.push_back(this);
}

CallMonitor::Calls::~Calls() {
  if (monitor_ == nullptr) return;
  const std::scoped_lock lock(monitor_->mutex_);
  std::erase(monitor_->instances_, this);
}

std::optional<CallMonitor::Stuck> CallMonitor::look(std::size_t looks) {
  const std::scoped_lock lock(mutex_);
  for (Calls* calls : instances_) {
    const char* call = calls->current_;
    const std::uint64_t count = calls->count_;
    calls->looks_ = call != nullptr && count == calls->count_seen_ ? calls->looks_ + 1 : 0;
    calls->count_seen_ = count;
    if (calls->looks_ >= looks) return Stuck{calls->plugin_, call};
  }
  return std::nullopt;
}

}  // namespace kvroute
