#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace kvroute {

// A shadow of one engine's prefix cache: the blocks that it was sent, least recently used out first. Block hashes are
// chained, and a prompt's blocks are touched last first, so whoever has a block has all before it.
class PrefixCache {
 public:
  // What one request in flight has here.
  struct Hold {
    struct Evicted {
      std::uint64_t hash;
      std::uint32_t tokens;
    };
    std::vector<std::uint32_t> nodes;
    std::vector<Evicted> evicted;  // To make room for it, oldest first.
  };

  void set_capacity(std::uint64_t tokens);

  // How many leading blocks are cached, in O(log) look-ups.
  std::size_t match(std::span<const std::uint64_t> blocks) const;
  // The requests in flight that have this block.
  std::uint32_t holders(std::uint64_t hash) const { return nodes_[table_[slot_of(hash)]].holders; }
  // Whether a request with this block has been served to its end.
  bool confirmed(std::uint64_t hash) const { return nodes_[table_[slot_of(hash)]].confirmed != 0; }
  // Whether it had this block not long ago, as far as a small table of the evicted ones can tell.
  bool has_evicted(std::uint64_t hash) const {
    return evicted_tags_[hash & (evicted_tags_.size() - 1)] == tag_of(hash);
  }
  void prefetch(std::uint64_t hash) const { __builtin_prefetch(&table_[hash & (table_.size() - 1)]); }

  // Enters a prompt at dispatch, so that the next request sees it. The hold must be released.
  [[nodiscard]] Hold admit(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens);
  // Unless it was `prefilled`, the request leaves no trace: its new blocks go, and those that it evicted return.
  void release(const Hold& hold, bool prefilled);

  std::uint64_t cached_tokens() const { return cached_tokens_; }
  // Of the distinct blocks that requests in flight hold.
  std::uint32_t active_blocks() const { return active_blocks_; }
  std::uint64_t active_tokens() const { return active_tokens_; }

 private:
  // Node 0 is the list's head, and stands for "none" in the table.
  struct Node {
    std::uint64_t hash = 0;
    std::uint32_t newer = 0, older = 0;
    std::uint32_t tokens = 0;
    std::uint32_t holders : 30 = 0;
    std::uint32_t cached : 1 = 0;     // In the list. A held node may have been evicted from it.
    std::uint32_t confirmed : 1 = 0;  // Some request that had it was prefilled.
  };

  static std::uint16_t tag_of(std::uint64_t hash) { return static_cast<std::uint16_t>(hash >> 48U) | 1U; }
  std::size_t slot_of(std::uint64_t hash) const;
  bool has(std::uint64_t hash) const { return nodes_[table_[slot_of(hash)]].cached != 0; }
  std::uint32_t find_or_add(std::uint64_t hash, std::uint32_t tokens);
  void free(std::uint32_t node);
  void link(std::uint32_t node, std::uint32_t newer);
  void unlink(std::uint32_t node);
  void evict(std::vector<Hold::Evicted>* evicted);

  std::uint64_t capacity_ = 0;
  std::uint64_t cached_tokens_ = 0;
  std::uint64_t active_tokens_ = 0;
  std::uint32_t active_blocks_ = 0;
  std::vector<Node> nodes_ = std::vector<Node>(1);
  std::uint32_t first_free_ = 0;                                       // Free nodes are chained through `older`.
  std::vector<std::uint32_t> table_ = std::vector<std::uint32_t>(16);  // Linear probing, at most half full.
  std::vector<std::uint16_t> evicted_tags_ = std::vector<std::uint16_t>(16);
};

}  // namespace kvroute
