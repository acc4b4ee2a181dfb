#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <unordered_map>

#include "registry/events/kv_event.hpp"

namespace kvroute::bench {

// An engine's prefix cache: whole blocks, least recently used out first. It is the truth that the router guesses at,
// so it shares no code with the router.
class BlockCache {
 public:
  BlockCache(std::size_t capacity_blocks, std::uint32_t block_tokens)
      : capacity_(capacity_blocks), block_tokens_(block_tokens) {}

  // What its events say of the blocks that a call stores.
  struct Cause {
    std::uint64_t attempt_id;
    std::optional<std::uint64_t> parent;
  };
  // Announces each change in `events` from now on.
  void publish(std::shared_ptr<KvBatch> events, Tier tier) {
    events_ = std::move(events);
    tier_ = tier;
  }

  // The tokens of the prompt's leading blocks that are here.
  std::uint64_t held_tokens(std::span<const std::uint64_t> blocks) const;
  // Inserts or touches the blocks, last first, so that the deepest is evicted first.
  void use(std::span<const std::uint64_t> blocks, const Cause& cause = {});

  // A hybrid model's Mamba state at the end of a block. It takes a block of its own, which no request pins.
  void save_state(std::uint64_t block);
  bool has_state(std::uint64_t block) const { return entries_.contains(~block); }

  // Keeps the blocks from eviction, and makes room for `own` more that no other request can use. False, and nothing has
  // changed, if they do not fit beside what is pinned. What is too large for the whole cache runs alone.
  bool pin(std::span<const std::uint64_t> blocks, std::size_t own, std::uint64_t attempt_id = 0);
  // The reverse. Blocks that no request pins any more become the most recent, the deepest least so.
  void unpin(std::span<const std::uint64_t> blocks, std::size_t own);
  std::size_t pinned_blocks() const { return pinned_; }
  std::uint32_t block_tokens() const { return block_tokens_; }

 private:
  struct Entry {
    std::list<std::uint64_t>::iterator place;  // Unless it is pinned.
    std::uint32_t pins = 0;
    bool is_state = false;  // Then its key is the complement of its block's.
  };

  void evict();
  void announce_new(std::span<const std::uint64_t> blocks, const Cause& cause);

  std::size_t capacity_;
  std::uint32_t block_tokens_;
  std::size_t pinned_ = 0;
  std::list<std::uint64_t> order_;  // Most recent first.
  std::unordered_map<std::uint64_t, Entry> entries_;
  std::shared_ptr<KvBatch> events_;
  Tier tier_ = Tier::gpu;
};

}  // namespace kvroute::bench
