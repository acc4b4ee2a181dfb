#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <utility>

namespace kvroute {

// The files, jobs and streams that tenants have left on workers, by a hash of the tenant and the id. A tenant may ask
// only about what is here. A worker is known by its id, since it may keep them while it is out of the fleet.
class StoredObjects {
 public:
  static constexpr std::size_t kRemembered = 100'000;  // At least; at most twice that.

  void note(std::uint64_t object, const std::string& worker) {
    if (newer_.size() == kRemembered) older_ = std::exchange(newer_, {});
    ++notes_;
    older_.erase(object);
    newer_[object] = worker;
  }

  // The id of its worker, or null.
  const std::string* find(std::uint64_t object) const {
    for (const auto* workers : {&newer_, &older_}) {
      if (const auto found = workers->find(object); found != workers->end()) return &found->second;
    }
    return nullptr;
  }

  std::uint64_t notes() const { return notes_; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto* workers : {&older_, &newer_}) {
      for (const auto& [object, worker] : *workers) visit(object, worker);
    }
  }

 private:
  std::unordered_map<std::uint64_t, std::string> newer_, older_;
  std::uint64_t notes_ = 0;
};

}  // namespace kvroute
