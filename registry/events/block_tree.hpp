#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "registry/events/tree_change.hpp"

namespace kvroute {

// The blocks that one engine holds, by its own hashes. All work that goes by the block is done here, outside the
// router's lock, and the router gets only the changes of whole block runs.
class BlockTree {
 public:
  void apply(const KvBatch& batch);
  // For a restart of the engine, and for a gap in its events.
  void clear() { reset(tree_change::Cleared{}); }
  void forget() { reset(tree_change::Lost{}); }

  // Whoever passes them on empties this.
  std::vector<TreeChange>& changes() { return changes_; }
  std::size_t blocks() const { return places_.size(); }
  std::uint64_t tokens() const { return places_.size() * block_tokens_; }

 private:
  struct Block {
    std::uint64_t hash = 0;
    std::array<std::uint8_t, kTierCount> copies{};

    // Whether it is in this tier or a quicker one.
    bool is_within(std::size_t tier) const;
  };
  struct BlockRun {
    std::vector<Block> blocks;
    tree_change::BlockRun summary;
    bool is_sealed = false;  // It has lost its end. Other blocks there would pass for those that it had.
  };
  struct Place {
    std::uint32_t run, index;
  };

  void store(const KvEvent& event, std::span<const std::uint64_t> hashes);
  void store_wide(const KvEvent& event, std::span<const std::uint64_t> hashes);
  void remove(Tier tier, std::uint64_t hash);
  Place append(std::optional<Place> after, std::uint64_t hash);
  void count_copy(Place place, Tier tier);
  void trim(std::uint32_t number);
  void report(std::uint32_t number);
  void report(tree_change::Growth growth);
  void report_eviction();
  void reset(const TreeChange& why);
  RunPoint end_of(Place place) const;

  boost::unordered_flat_map<std::uint64_t, Place> places_;
  std::vector<BlockRun> runs_;
  std::vector<std::uint32_t> free_numbers_;
  std::uint32_t generations_ = 0;
  std::uint32_t block_tokens_ = 0;
  std::optional<std::uint32_t> group_;                    // The one that is followed.
  std::array<std::uint32_t, kTierCount> width_{1, 1, 1};  // The GPU's blocks in one of each tier's.
  bool has_evicted_ = false;
  std::vector<TreeChange> changes_;
};

}  // namespace kvroute
