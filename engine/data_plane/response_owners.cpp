#include "engine/data_plane/response_owners.hpp"

#include "registry/hash.hpp"

namespace kvroute {

void ResponseOwners::note(std::string_view reply, WorkerHandle worker) {
  const std::size_t start = reply.find("\"resp_");
  const std::size_t end = start == std::string_view::npos ? start : reply.find('"', start + 1);
  if (end == std::string_view::npos) return;
  decltype(older_) forgotten;  // Freed outside the lock.
  const std::scoped_lock lock(mutex_);
  if (newer_.size() == kRemembered) forgotten = std::exchange(older_, std::exchange(newer_, {}));
  newer_[hash64(reply.substr(start + 1, end - start - 1))] = worker;
}

std::optional<WorkerHandle> ResponseOwners::find(std::string_view id) const {
  const std::scoped_lock lock(mutex_);
  for (const auto* owners : {&newer_, &older_}) {
    if (const auto found = owners->find(hash64(id)); found != owners->end()) return found->second;
  }
  return std::nullopt;
}

}  // namespace kvroute
