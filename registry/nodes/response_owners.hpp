#pragma once

#include <unordered_map>

#include "registry/nodes/nodes.hpp"

namespace kvroute {

// Which worker stores each recent response of /v1/responses, by a hash of its id. Only that worker can continue it.
class ResponseOwners {
 public:
  static constexpr std::size_t kRemembered = 100'000;  // At least; at most twice that.

  void note(std::uint64_t response, WorkerHandle worker) {
    if (newer_.size() == kRemembered) older_ = std::exchange(newer_, {});
    newer_[response] = worker;
  }

  std::optional<WorkerHandle> find(std::uint64_t response) const {
    for (const auto* owners : {&newer_, &older_}) {
      if (const auto found = owners->find(response); found != owners->end()) return found->second;
    }
    return std::nullopt;
  }

 private:
  std::unordered_map<std::uint64_t, WorkerHandle> newer_, older_;
};

}  // namespace kvroute
