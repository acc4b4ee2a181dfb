#pragma once

#include <algorithm>
#include <deque>
#include <mutex>
#include <string>

#include "base/time.hpp"

namespace kvroute {

// The latest calls by which clients have asked workers to abort requests. Thread: any.
class AbortCalls {
 public:
  void note(std::string_view tenant, std::string_view body, Time now) {
    constexpr std::size_t kMostCalls = 1024, kMostBytes = 16 << 10;
    const std::scoped_lock lock(mutex_);
    if (calls_.size() == kMostCalls) calls_.pop_front();
    calls_.push_back({std::string(tenant), std::string(body.substr(0, kMostBytes)), now});
  }

  // Whether the tenant has named this id since then.
  bool has_named(std::string_view tenant, std::string_view id, Time since) {
    const std::string quoted = '"' + std::string(id) + '"';
    const std::scoped_lock lock(mutex_);
    return !id.empty() && std::ranges::any_of(calls_, [&](const Call& call) {
      return call.at >= since && call.tenant == tenant && call.body.find(quoted) != std::string::npos;
    });
  }

 private:
  struct Call {
    std::string tenant, body;
    Time at;
  };

  std::mutex mutex_;
  std::deque<Call> calls_;
};

}  // namespace kvroute
