#include "bench/model/block_cache.hpp"

namespace kvroute::bench {

std::uint64_t BlockCache::held_tokens(std::span<const std::uint64_t> blocks) const {
  std::size_t count = 0;
  while (count < blocks.size() && entries_.contains(blocks[count])) ++count;
  return count * block_tokens_;
}

void BlockCache::use(std::span<const std::uint64_t> blocks) {
  for (std::size_t i = blocks.size(); i-- > 0;) {
    const auto [entry, is_new] = entries_.try_emplace(blocks[i]);
    if (is_new) {
      entry->second = order_.insert(order_.begin(), blocks[i]);
    } else {
      order_.splice(order_.begin(), order_, entry->second);
    }
  }
  while (order_.size() > capacity_) {
    entries_.erase(order_.back());
    order_.pop_back();
  }
}

}  // namespace kvroute::bench
