#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace kvroute {

// What has changed since the queue was last processed, so that only the requests concerned are evaluated again.
// Workers are named by their slots.
struct Changes {
  // With more workers than this changed at once, the whole fleet counts as changed.
  static constexpr std::size_t kMaxDirty = 64;

  void mark_dirty(std::uint32_t slot) {
    if (dirty.size() == kMaxDirty) {
      is_fleet_dirty = true;
    } else if (std::ranges::find(dirty, slot) == dirty.end()) {
      dirty.push_back(slot);
    }
  }
  void got_room(std::uint32_t slot) {
    mark_dirty(slot);
    last_freed.at(freed_count++ % last_freed.size()) = slot;
  }

  bool is_fleet_dirty = false;  // The fleet's members or a policy have changed.
  std::vector<std::uint32_t> dirty;
  std::array<std::uint32_t, 8> last_freed{};  // The last workers that got room, for shortlists. A ring.
  std::size_t freed_count = 0;
};

}  // namespace kvroute
