#pragma once

#include <deque>
#include <mutex>
#include <string>

#include "base/time.hpp"

namespace kvroute {

// The latest calls by which clients have asked workers to abort requests. Thread: any.
class AbortCalls {
 public:
  void note(std::string_view tenant, std::string_view body, bool is_for_all, Time now) {
    constexpr std::size_t kMostCalls = 1024, kMostBytes = 16 << 10;
    const std::scoped_lock lock(mutex_);
    if (calls_.size() == kMostCalls) calls_.pop_front();
    calls_.push_back({std::string(tenant), std::string(body.substr(0, kMostBytes)), is_for_all, now});
  }

  // Whether the tenant has named this id since then, or someone has aborted all.
  bool has_named(std::string_view tenant, std::string_view id, Time since) {
    const std::string quoted = '"' + std::string(id) + '"';
    const std::scoped_lock lock(mutex_);
    for (auto call = calls_.rbegin(); call != calls_.rend() && call->at >= since; ++call) {
      if (call->is_for_all || (!id.empty() && call->tenant == tenant && call->body.find(quoted) != std::string::npos))
        return true;
    }
    return false;
  }

 private:
  struct Call {
    std::string tenant, body;
    bool is_for_all;
    Time at;
  };

  std::mutex mutex_;
  std::deque<Call> calls_;
};

}  // namespace kvroute
