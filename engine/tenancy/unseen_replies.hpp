#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "base/recent_map.hpp"

namespace kvroute {

// The replies that workers go on writing with no client there, until their tenants fetch them. Thread: any.
class UnseenReplies {
 public:
  struct Reply {
    std::string model;
    bool is_listed = false;
    std::uint64_t booked_tokens = 0, charged_tokens = 0;  // Of the reply: in the usage book, and to the budget.
  };

  void add(std::uint64_t id, Reply reply) {
    const std::scoped_lock lock(mutex_);
    replies_.note(id, std::move(reply));
  }

  std::optional<Reply> take(std::uint64_t id) {
    const std::scoped_lock lock(mutex_);
    return replies_.take(id);
  }

 private:
  std::mutex mutex_;
  RecentMap<Reply, 50'000> replies_;
};

}  // namespace kvroute
