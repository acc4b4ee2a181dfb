// The part of BlockTree that follows a hybrid model's states and windows.
#include <algorithm>
#include <utility>

#include "registry/events/block_tree.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxSparseGroups = 8;  // Any others are taken to go with these.

}  // namespace

// After the dense group's events, since a block must be known before it can be marked.
void BlockTree::apply_sparse(const KvBatch& batch, std::size_t from) {
  std::vector<std::uint32_t> changed;
  for (const KvEvent& event : std::span(batch.events).subspan(from)) {
    const bool is_store = event.kind == KvEvent::Kind::stored;
    auto group = std::ranges::find(sparse_groups_, event.group, &SparseGroup::index);
    if (group == sparse_groups_.end()) {
      if (event.is_dense || sparse_groups_.size() == kMaxSparseGroups || event.block_tokens == 0) continue;
      // A window's last token is the one that is being computed.
      const std::uint32_t window = event.window_tokens > 1 ? event.window_tokens - 1 : event.block_tokens;
      group = sparse_groups_.insert(group, {event.group, event.block_tokens, window});
      changes_.emplace_back(tree_change::Checkpoints{.window_tokens = window});
    }
    const auto bit = static_cast<std::uint8_t>(1U << static_cast<unsigned>(group - sparse_groups_.begin()));
    for (const std::uint64_t hash : batch.hashes_of(event)) {
      const auto known = places_.find(hash);
      if (known == places_.end()) continue;
      const std::uint32_t width = std::max(group->block_tokens / block_tokens_, width_.at(index_of(event.tier)));
      for_last(std::clamp(width, 1U, kMaxWidth), known->second, [&](Place each) {
        std::uint8_t& groups = runs_[each.run].blocks[each.index].groups.at(event.tier == Tier::gpu ? 0 : 1);
        groups = is_store ? groups | bit : groups & ~bit;
        if (changed.empty() || changed.back() != each.run) changed.push_back(each.run);
      });
    }
  }
  std::ranges::sort(changed);
  changed.erase(std::unique(changed.begin(), changed.end()), changed.end());
  for (const std::uint32_t number : changed) report_checkpoints(number);
}

// A block counts if every sparse group has it, so the shortest window is all that can be asked for.
void BlockTree::report_checkpoints(std::uint32_t number) {
  const BlockRun& run = runs_[number];
  const auto all = static_cast<std::uint8_t>((1U << sparse_groups_.size()) - 1);
  tree_change::Checkpoints found{number, run.summary.generation,
                                 std::ranges::min(sparse_groups_, {}, &SparseGroup::window_tokens).window_tokens};
  for (std::uint32_t start = 0; const Block& block : run.blocks) {
    const std::uint32_t from = std::exchange(start, start + block_tokens_);
    if ((block.groups[0] | block.groups[1]) != all) continue;
    if (found.spans.empty() || found.spans.back().to != from) found.spans.push_back({from, from});
    found.spans.back().to = start;
  }
  changes_.emplace_back(std::move(found));
}

}  // namespace kvroute
