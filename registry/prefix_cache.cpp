#include "registry/prefix_cache.hpp"

#include <algorithm>
#include <utility>

namespace kvroute {

std::size_t PrefixCache::slot_of(std::uint64_t hash) const {
  const std::size_t mask = table_.size() - 1;
  std::size_t slot = hash & mask;
  while (table_[slot] != 0 && nodes_[table_[slot]].hash != hash) slot = (slot + 1) & mask;
  return slot;
}

std::uint32_t PrefixCache::find_or_add(std::uint64_t hash, std::uint32_t tokens) {
  if (2 * nodes_.size() > table_.size()) {
    for (const std::uint32_t node : std::exchange(table_, std::vector<std::uint32_t>(2 * table_.size()))) {
      if (node != 0) table_[slot_of(nodes_[node].hash)] = node;
    }
    // Two copies keep every tag where its hash now points.
    evicted_tags_.resize(table_.size());
    std::copy_n(evicted_tags_.begin(), table_.size() / 2, evicted_tags_.begin() + std::ssize(table_) / 2);
  }
  std::uint32_t& node = table_[slot_of(hash)];
  if (node != 0) return node;
  if (first_free_ == 0) {
    first_free_ = static_cast<std::uint32_t>(nodes_.size());
    nodes_.emplace_back();
  }
  node = std::exchange(first_free_, nodes_[first_free_].older);
  nodes_[node] = {.hash = hash, .tokens = tokens};
  return node;
}

void PrefixCache::free(std::uint32_t node) {
  // Later entries move back into the gap, so the table needs no tombstones.
  const std::size_t mask = table_.size() - 1;
  std::size_t gap = slot_of(nodes_[node].hash);
  for (std::size_t slot = (gap + 1) & mask; table_[slot] != 0; slot = (slot + 1) & mask) {
    if (((slot - nodes_[table_[slot]].hash) & mask) >= ((slot - gap) & mask))
      table_[std::exchange(gap, slot)] = table_[slot];
  }
  table_[gap] = 0;
  nodes_[node].older = std::exchange(first_free_, node);
}

// Puts `node` just behind `newer`.
void PrefixCache::link(std::uint32_t node, std::uint32_t newer) {
  Node& entry = nodes_[node];
  entry.newer = newer;
  entry.older = std::exchange(nodes_[newer].older, node);
  nodes_[entry.older].newer = node;
  entry.cached = 1;
  cached_tokens_ += entry.tokens;
}

void PrefixCache::unlink(std::uint32_t node) {
  Node& entry = nodes_[node];
  if (entry.cached == 0) return;
  nodes_[entry.newer].older = entry.older;
  nodes_[entry.older].newer = entry.newer;
  entry.cached = 0;
  cached_tokens_ -= entry.tokens;
}

void PrefixCache::evict(std::vector<Hold::Evicted>* evicted) {
  while (cached_tokens_ > capacity_) {
    const std::uint32_t oldest = nodes_[0].newer;
    const Node& entry = nodes_[oldest];
    if (evicted != nullptr && entry.confirmed != 0) evicted->push_back({entry.hash, entry.tokens});
    evicted_tags_[entry.hash & (evicted_tags_.size() - 1)] = tag_of(entry.hash);
    unlink(oldest);
    if (entry.holders == 0) free(oldest);
  }
}

void PrefixCache::set_capacity(std::uint64_t tokens) {
  capacity_ = tokens;
  evict(nullptr);
}

std::size_t PrefixCache::match(std::span<const std::uint64_t> blocks) const {
  // Strides double first, since most workers hold little of most prompts.
  std::size_t held = 0;
  std::size_t stride = 1;
  for (; held + stride <= blocks.size() && has(blocks[held + stride - 1]); stride *= 2) held += stride;
  while ((stride /= 2) != 0) {
    if (held + stride <= blocks.size() && has(blocks[held + stride - 1])) held += stride;
  }
  return held;
}

PrefixCache::Hold PrefixCache::admit(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens) {
  Hold hold;
  hold.nodes.reserve(blocks.size());
  for (std::size_t i = blocks.size(); i-- > 0;) {
    if (i >= 8) prefetch(blocks[i - 8]);
    const std::uint32_t node = hold.nodes.emplace_back(find_or_add(blocks[i], block_tokens));
    Node& entry = nodes_[node];
    if (entry.cached == 0) entry.confirmed = 0;
    unlink(node);
    link(node, 0);
    if (entry.holders++ != 0) continue;
    ++active_blocks_;
    active_tokens_ += entry.tokens;
  }
  evict(&hold.evicted);
  return hold;
}

void PrefixCache::release(const Hold& hold, bool prefilled) {
  for (const std::uint32_t node : hold.nodes) {
    Node& entry = nodes_[node];
    if (prefilled) entry.confirmed = 1;
    if (--entry.holders != 0) continue;
    --active_blocks_;
    active_tokens_ -= entry.tokens;
    if (entry.confirmed == 0) unlink(node);
    if (entry.cached == 0) free(node);
  }
  if (prefilled) return;
  for (auto block = hold.evicted.rbegin(); block != hold.evicted.rend() && cached_tokens_ + block->tokens <= capacity_;
       ++block) {
    const std::uint32_t node = find_or_add(block->hash, block->tokens);
    nodes_[node].confirmed = 1;
    if (nodes_[node].cached == 0) link(node, nodes_[0].newer);
  }
  evict(nullptr);
}

}  // namespace kvroute
