// What a BlockTree tells a CacheMirror. There are a few for each request, however many blocks it has.
#pragma once

#include <array>
#include <variant>

#include "registry/events/kv_event.hpp"

namespace kvroute {

// For each tier, the leading tokens that are in it or in a quicker one.
using TokensByTier = std::array<std::uint32_t, kTierCount>;

// A *block run* is a line of an engine's blocks that were stored one after the other. This is a point on one.
struct RunPoint {
  std::uint32_t number = 0;
  std::uint32_t generation = 0;  // 0 for no block run. A number is reused with another.
  std::uint32_t tokens = 0;      // From the block run's start.
  bool operator==(const RunPoint&) const = default;
};

namespace tree_change {

struct BlockRun {
  std::uint32_t number = 0, generation = 0;
  RunPoint parent;
  bool is_orphan = false;  // Its first block was stored before we listened, at a depth that is unknown.
  TokensByTier present{};
};
// The parts of a block run for which a hybrid model's other layers have kept their states or windows.
struct Checkpoints {
  struct Span {
    std::uint32_t from, to;  // In tokens from the block run's start.
  };
  std::uint32_t number = 0, generation = 0;
  std::uint32_t window_tokens = 0;  // That must be kept just ahead of the end of a hit.
  std::vector<Span> spans;
};
// A request has computed the `tokens` between these points.
struct Growth {
  RunPoint from, to;
  std::uint32_t tokens = 0, block_tokens = 0;
  std::uint64_t attempt_id = 0;
};
// Something is gone from every tier, so the cache is full.
struct Eviction {};
// The engine's cache is empty.
struct Cleared {};
// Events were missed, so nothing that was known still counts.
struct Lost {};

}  // namespace tree_change

using TreeChange = std::variant<tree_change::BlockRun, tree_change::Checkpoints, tree_change::Growth,
                                tree_change::Eviction, tree_change::Cleared, tree_change::Lost>;

}  // namespace kvroute
