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
  static constexpr std::uint32_t kMaxWidth = 255;  // The GPU's blocks for which one hash may stand.

  struct Block {
    std::uint64_t hash = 0;
    std::array<std::uint8_t, kTierCount> copies{};
    std::array<std::uint8_t, kTierCount - 1> chunk{};  // The blocks of the offloaded chunk that ends with it, if any.
    std::array<std::uint8_t, 2> groups{};  // A bit for each sparse group that has it: on the GPU, and off it.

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

  // A group of layers that keeps only states or windows.
  struct SparseGroup {
    std::uint32_t index = 0, block_tokens = 0, window_tokens = 0;
  };

  void store(const KvEvent& event, std::span<const std::uint64_t> hashes);
  void assume_copies(Place end, Tier tier);
  std::optional<Place> parent_of(std::uint32_t number) const;
  bool is_chunk(const KvEvent& event) const;
  void measure_chunks(const KvBatch& batch, std::size_t from);
  std::uint32_t width_of(const KvEvent& event) const;
  // Calls `visit` for the last `count` blocks up to `end`, as far as they are known, from the first on.
  template <class Visit>
  void for_last(std::uint32_t count, Place end, Visit visit);
  void apply_sparse(const KvBatch& batch, std::size_t from);
  void report_checkpoints(std::uint32_t number);
  void store_chunks(const KvEvent& event, std::span<const std::uint64_t> hashes);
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
  std::optional<std::uint32_t> group_;  // The dense one that is followed.
  std::vector<SparseGroup> sparse_groups_;
  std::array<std::uint32_t, kTierCount> width_{};  // The GPU's blocks in a chunk of each tier; 0 until that shows.
  bool has_evicted_ = false;
  std::vector<TreeChange> changes_;
};

template <class Visit>
void BlockTree::for_last(std::uint32_t count, Place end, Visit visit) {
  if (const std::optional<Place> parent = count > end.index + 1 ? parent_of(end.run) : std::nullopt)
    for_last(count - end.index - 1, *parent, visit);
  for (std::uint32_t i = end.index - std::min(end.index, count - 1); i <= end.index; ++i) visit(Place{end.run, i});
}

}  // namespace kvroute
