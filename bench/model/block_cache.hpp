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
  explicit BlockCache(std::size_t capacity_blocks) : capacity_(capacity_blocks) {}

  // How many of the prompt's leading blocks are here.
  std::size_t match(std::span<const std::uint64_t> blocks) const;
  // Inserts or touches the blocks, last first, so that the deepest is evicted first.
  void use(std::span<const std::uint64_t> blocks);

 private:
  std::size_t capacity_;
  std::list<std::uint64_t> order_;  // Most recent first.
  std::unordered_map<std::uint64_t, std::list<std::uint64_t>::iterator> entries_;
};

}  // namespace kvroute::bench
