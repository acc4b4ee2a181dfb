#include "engine/routing/prompt_view.hpp"

#include <algorithm>
#include <cmath>

namespace kvroute {

std::uint32_t PromptView::tokens_of(std::uint64_t size) const {
  return static_cast<std::uint32_t>(
      std::min<double>(std::round(static_cast<double>(size) / size_per_token_), INT32_MAX));
}

void PromptView::load(const Prompt& prompt, const KnowledgePlan& plan, double bytes_per_token,
                      const TokenPositions* known) {
  size_per_token_ = prompt.in_tokens ? 1 : bytes_per_token;
  chain_.blocks = prompt.blocks;

  // The text is not here yet, but an id with its length stands for it. A block is known by the items up to its end.
  std::uint64_t size = 0;
  std::uint64_t items = prompt.seed;
  blocks_.clear();
  for (const std::size_t i : plan.layout()) {
    items = mix(mix(items, plan.items[i].key.low), plan.items[i].length);
    size += plan.items[i].length;
    while (blocks_.size() < std::min<std::uint64_t>(size / prompt.block_size, kMaxPromptBlocks))
      blocks_.push_back(mix(items, blocks_.size()));
  }
  if (size != 0) {
    for (const std::uint64_t block : prompt.blocks) blocks_.push_back(mix(~items, block));
    chain_.blocks = blocks_;
  }
  chain_.block_tokens = std::max(tokens_of(prompt.block_size), 1U);
  size_ = size + prompt.size;
  chain_.tokens = std::max(tokens_of(size_), 1U);
  chain_.whole_blocks =
      static_cast<std::uint32_t>(std::min<std::uint64_t>(chain_.blocks.size(), size_ / prompt.block_size));
  chain_.positions = {};
  if (known != nullptr && size == 0 && !prompt.boundaries.empty()) take_positions(prompt, *known);
}

void PromptView::take_positions(const Prompt& prompt, const TokenPositions& known) {
  known.find(prompt.boundaries, positions_);
  if (positions_.empty()) return;
  for (TokenPositions::Position& each : positions_) {
    // The client has left most of that reply out, as it does with reasoning.
    if (each.reply_tokens / 2 > tokens_of(size_ - each.boundary.bytes)) each.reply_tokens = 0;
  }
  const TokenPositions::Position& last = positions_.back();
  const std::uint64_t rest =
      std::max(tokens_of(size_ - last.boundary.bytes), last.reply_tokens != 0 ? last.reply_tokens + 1 : 0);
  chain_.tokens = static_cast<std::uint32_t>(std::clamp<std::uint64_t>(last.tokens + rest, 1, INT32_MAX));
  chain_.positions = positions_;
  chain_.block_bytes = prompt.block_size;
  chain_.bytes = size_;
}

}  // namespace kvroute
