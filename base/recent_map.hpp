#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <utility>

namespace kvroute {

// Values by a hash. It has at least the latest `kRemembered` that were noted, and at most twice as many.
template <class Value, std::size_t kRemembered>
class RecentMap {
 public:
  void note(std::uint64_t key, Value value) {
    if (newer_.size() == kRemembered) older_ = std::exchange(newer_, {});
    ++notes_;
    older_.erase(key);
    newer_[key] = std::move(value);
  }

  const Value* find(std::uint64_t key) const {
    for (const auto* values : {&newer_, &older_}) {
      if (const auto found = values->find(key); found != values->end()) return &found->second;
    }
    return nullptr;
  }

  std::optional<Value> take(std::uint64_t key) {
    for (auto* values : {&newer_, &older_}) {
      if (auto entry = values->extract(key); !entry.empty()) return std::move(entry.mapped());
    }
    return std::nullopt;
  }

  std::uint64_t notes() const { return notes_; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto* values : {&older_, &newer_}) {
      for (const auto& [key, value] : *values) visit(key, value);
    }
  }

 private:
  std::unordered_map<std::uint64_t, Value> newer_, older_;
  std::uint64_t notes_ = 0;
};

}  // namespace kvroute
