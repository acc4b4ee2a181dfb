#pragma once

#include <mutex>
#include <unordered_map>

#include "registry/nodes.hpp"

namespace kvroute {

// Which worker made each recent reply of /v1/responses, since only that one can continue it. Thread-safe.
class ResponseOwners {
 public:
  static constexpr std::size_t kRemembered = 100'000;  // At least; at most twice that.

  // Takes the id from the start of a reply, streamed or not.
  void note(std::string_view reply, WorkerHandle worker);
  std::optional<WorkerHandle> find(std::string_view id) const;

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, WorkerHandle> newer_, older_;
};

}  // namespace kvroute
