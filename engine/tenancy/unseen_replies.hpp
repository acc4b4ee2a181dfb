#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

namespace kvroute {

// The replies that workers go on writing with no client there, until their tenants fetch them. Thread: any.
class UnseenReplies {
 public:
  static constexpr std::size_t kRemembered = 50'000;  // At least; at most twice that.

  struct Reply {
    std::string model;
    bool is_listed = false;
    std::uint64_t booked_tokens = 0, charged_tokens = 0;  // Of the reply: in the usage book, and to the budget.
  };

  void add(std::uint64_t id, Reply reply) {
    const std::scoped_lock lock(mutex_);
    if (newer_.size() == kRemembered) older_ = std::exchange(newer_, {});
    newer_[id] = std::move(reply);
  }

  std::optional<Reply> take(std::uint64_t id) {
    const std::scoped_lock lock(mutex_);
    for (auto* replies : {&newer_, &older_}) {
      if (auto entry = replies->extract(id); !entry.empty()) return std::move(entry.mapped());
    }
    return std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Reply> newer_, older_;
};

}  // namespace kvroute
