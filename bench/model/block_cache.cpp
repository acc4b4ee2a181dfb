#include "bench/model/block_cache.hpp"

#include <algorithm>

namespace kvroute::bench {

std::uint64_t BlockCache::held_tokens(std::span<const std::uint64_t> blocks) const {
  std::size_t count = 0;
  while (count < blocks.size() && entries_.contains(blocks[count])) ++count;
  return count * block_tokens_;
}

void BlockCache::announce_new(std::span<const std::uint64_t> blocks, const Cause& cause) {
  const auto is_held = [this](std::uint64_t block) { return entries_.contains(block); };
  for (auto next = blocks.begin(); events_ && next != blocks.end();) {
    const auto first = std::find_if_not(next, blocks.end(), is_held);
    next = std::find_if(first, blocks.end(), is_held);
    if (first == next) break;
    events_->add({.tier = tier_,
                  .block_tokens = block_tokens_,
                  .parent = first == blocks.begin() ? cause.parent : first[-1],
                  .attempt_id = cause.attempt_id},
                 {first, next});
  }
}

void BlockCache::use(std::span<const std::uint64_t> blocks, const Cause& cause) {
  announce_new(blocks, cause);
  for (std::size_t i = blocks.size(); i-- > 0;) {
    const auto [entry, is_new] = entries_.try_emplace(blocks[i]);
    if (is_new) {
      entry->second.place = order_.insert(order_.begin(), blocks[i]);
    } else if (entry->second.pins == 0) {
      order_.splice(order_.begin(), order_, entry->second.place);
    }
  }
  evict();
}

void BlockCache::save_state(std::uint64_t block) {
  const auto [entry, is_new] = entries_.try_emplace(~block);
  if (!is_new) order_.erase(entry->second.place);
  entry->second = {.place = order_.insert(order_.begin(), ~block), .is_state = true};
  if (is_new && events_)
    events_->add({.tier = tier_, .group = 1, .is_dense = false, .block_tokens = block_tokens_}, {&block, 1});
  evict();
}

void BlockCache::evict() {
  while (!order_.empty() && order_.size() + pinned_ > capacity_) {
    const bool is_state = entries_.extract(order_.back()).mapped().is_state;
    const std::uint64_t block = is_state ? ~order_.back() : order_.back();
    if (events_)
      events_->add({.kind = KvEvent::Kind::removed, .tier = tier_, .group = is_state ? 1U : 0U}, {&block, 1});
    order_.pop_back();
  }
}

bool BlockCache::pin(std::span<const std::uint64_t> blocks, std::size_t own, std::uint64_t attempt_id) {
  // Whoever pins a block pins all before it.
  const auto unpinned = std::ranges::partition_point(blocks, [this](std::uint64_t block) {
    const auto entry = entries_.find(block);
    return entry != entries_.end() && entry->second.pins != 0;
  });
  if (pinned_ != 0 && pinned_ + own + static_cast<std::size_t>(blocks.end() - unpinned) > capacity_) return false;
  announce_new(blocks, {attempt_id});
  pinned_ += own;
  for (const std::uint64_t block : blocks) {
    const auto [entry, is_new] = entries_.try_emplace(block);
    if (entry->second.pins++ != 0) continue;
    ++pinned_;
    if (!is_new) order_.erase(entry->second.place);
  }
  evict();
  return true;
}

void BlockCache::unpin(std::span<const std::uint64_t> blocks, std::size_t own) {
  pinned_ -= own;
  for (std::size_t i = blocks.size(); i-- > 0;) {
    Entry& entry = entries_.at(blocks[i]);
    if (--entry.pins != 0) continue;
    --pinned_;
    entry.place = order_.insert(order_.begin(), blocks[i]);
  }
  evict();
}

}  // namespace kvroute::bench
