#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "base/time.hpp"

namespace kvroute {

// When each tenant last asked a worker to abort requests. Thread: any.
class AbortCalls {
 public:
  void note(std::string_view tenant, Time now) {
    constexpr std::size_t kMaxTenants = 10'000;
    const std::scoped_lock lock(mutex_);
    if (latest_.size() == kMaxTenants) latest_.clear();
    latest_[std::string(tenant)] = now;
  }

  bool has_come_since(std::string_view tenant, Time since) {
    const std::scoped_lock lock(mutex_);
    const auto found = latest_.find(std::string(tenant));
    return found != latest_.end() && found->second >= since;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Time> latest_;
};

}  // namespace kvroute
