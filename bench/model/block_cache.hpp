#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <unordered_map>

namespace kvroute::bench {

// An engine's prefix cache: whole blocks, least recently used out first. It is the truth that the router guesses at,
// so it shares no code with the router.
class BlockCache {
 public:
  BlockCache(std::size_t capacity_blocks, std::uint32_t block_tokens)
      : capacity_(capacity_blocks), block_tokens_(block_tokens) {}

  // The tokens of the prompt's leading blocks that are here.
  std::uint64_t held_tokens(std::span<const std::uint64_t> blocks) const;
  // Inserts or touches the blocks, last first, so that the deepest is evicted first.
  void use(std::span<const std::uint64_t> blocks);

 private:
  std::size_t capacity_;
  std::uint32_t block_tokens_;
  std::list<std::uint64_t> order_;  // Most recent first.
  std::unordered_map<std::uint64_t, std::list<std::uint64_t>::iterator> entries_;
};

}  // namespace kvroute::bench
