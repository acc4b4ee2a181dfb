#include "registry/events/block_tree.hpp"

#include <algorithm>
#include <utility>

namespace kvroute {
namespace {

// With these, a branch's tokens fit 32 bits.
constexpr std::uint32_t kMaxEngineBlockTokens = 1 << 16;
constexpr std::uint64_t kMaxBranchTokens = 1 << 24;
constexpr std::uint32_t kMaxWidth = 64;

std::size_t index_of(Tier tier) { return static_cast<std::size_t>(tier); }

}  // namespace

bool BlockTree::Block::is_within(std::size_t tier) const {
  return std::any_of(copies.begin(), copies.begin() + tier + 1, [](std::uint8_t count) { return count != 0; });
}

void BlockTree::apply(const KvBatch& batch) {
  for (const KvEvent& event : batch.events) {
    if (event.kind == KvEvent::Kind::cleared) {
      clear();
      continue;
    }
    if (!group_ && event.kind == KvEvent::Kind::stored && event.is_dense) group_ = event.group;
    if (group_ != event.group || event.count == 0) continue;
    if (event.kind == KvEvent::Kind::removed) {
      for (const std::uint64_t hash : batch.hashes_of(event)) remove(event.tier, hash);
    } else if (event.tier != Tier::gpu && (event.block_tokens != block_tokens_ || block_tokens_ == 0)) {
      store_wide(event, batch.hashes_of(event));
    } else if (event.block_tokens != 0 && event.block_tokens <= kMaxEngineBlockTokens) {
      store(event, batch.hashes_of(event));
    }
  }
}

void BlockTree::store(const KvEvent& event, std::span<const std::uint64_t> hashes) {
  if (event.block_tokens != block_tokens_ && !places_.empty()) forget();
  block_tokens_ = event.block_tokens;
  group_ = event.group;
  std::optional<Place> last;
  if (event.parent) {
    if (const auto known = places_.find(*event.parent); known != places_.end()) {
      last = known->second;
    } else {
      last = append({}, *event.parent);
      branches_[last->branch].summary.is_orphan = true;
      count_copy(*last, event.tier);
    }
  }
  const BranchPoint from = last ? end_of(*last) : BranchPoint();
  for (const std::uint64_t hash : hashes) {
    const auto known = places_.find(hash);
    const Place place = known != places_.end() ? known->second : append(last, hash);
    if (last && last->branch != place.branch) report(last->branch);
    count_copy(place, event.tier);
    last = place;
  }
  if (!last) return;
  if (event.tier != Tier::gpu) return report(last->branch);
  const auto tokens =
      static_cast<std::uint32_t>(std::min<std::uint64_t>(hashes.size() * block_tokens_, kMaxBranchTokens));
  report({from, end_of(*last), tokens, block_tokens_, event.stamp});
}

// SGLang announces each stored block by itself, so stores in a row are merged.
void BlockTree::report(tree_change::Growth growth) {
  const auto* earlier = changes_.empty() ? nullptr : std::get_if<tree_change::Growth>(&changes_.back());
  if (earlier != nullptr && earlier->to == growth.from && earlier->stamp == growth.stamp &&
      earlier->tokens < kMaxBranchTokens) {
    growth.from = earlier->from;
    growth.tokens += earlier->tokens;
    changes_.pop_back();
  }
  report(growth.to.slot);
  changes_.emplace_back(growth);
}

// An offloading tier may name no parent and no size, and one hash may stand for several blocks that end with it.
void BlockTree::store_wide(const KvEvent& event, std::span<const std::uint64_t> hashes) {
  if (block_tokens_ == 0) return;
  const std::uint32_t width = std::clamp(event.block_tokens / block_tokens_, 1U, kMaxWidth);
  width_.at(index_of(event.tier)) = width;
  for (const std::uint64_t hash : hashes) {
    const auto known = places_.find(hash);
    if (known == places_.end()) continue;
    const auto [branch, index] = known->second;
    for (std::uint32_t i = index - std::min(index, width - 1); i <= index; ++i) count_copy({branch, i}, event.tier);
    report(branch);
  }
}

BlockTree::Place BlockTree::append(std::optional<Place> after, std::uint64_t hash) {
  const auto may_grow = [this](Place end) {
    const Branch& branch = branches_[end.branch];
    return !branch.is_sealed && end.index + 1 == branch.blocks.size() && end_of(end).tokens < kMaxBranchTokens;
  };
  std::uint32_t slot = 0;
  if (after && may_grow(*after)) {
    slot = after->branch;
  } else {
    if (free_slots_.empty()) {
      free_slots_.push_back(static_cast<std::uint32_t>(branches_.size()));
      branches_.emplace_back();
    }
    slot = free_slots_.back();
    free_slots_.pop_back();
    generations_ = std::max(generations_ + 1, 1U);
    branches_[slot].summary = {slot, generations_, after ? end_of(*after) : BranchPoint()};
  }
  std::vector<Block>& blocks = branches_[slot].blocks;
  blocks.push_back({hash});
  return places_[hash] = {slot, static_cast<std::uint32_t>(blocks.size() - 1)};
}

void BlockTree::count_copy(Place place, Tier tier) {
  Branch& branch = branches_[place.branch];
  std::uint8_t& copies = branch.blocks[place.index].copies.at(index_of(tier));
  if (copies != UINT8_MAX) ++copies;
  for (std::size_t within = index_of(tier); within < kTierCount; ++within) {
    std::uint32_t& present = branch.summary.present.at(within);
    if (present != place.index * block_tokens_) continue;
    for (std::size_t i = place.index; i < branch.blocks.size() && branch.blocks[i].is_within(within); ++i)
      present += block_tokens_;
  }
}

void BlockTree::remove(Tier tier, std::uint64_t hash) {
  const auto known = places_.find(hash);
  if (known == places_.end()) return report_eviction();
  const auto [slot, index] = known->second;
  Branch& branch = branches_[slot];
  for (std::uint32_t i = index - std::min(index, width_.at(index_of(tier)) - 1); i <= index; ++i) {
    Block& block = branch.blocks[i];
    if (std::uint8_t& copies = block.copies.at(index_of(tier)); copies != 0) --copies;
    for (std::size_t within = index_of(tier); within < kTierCount && !block.is_within(within); ++within)
      branch.summary.present.at(within) = std::min(branch.summary.present.at(within), i * block_tokens_);
    if (!block.is_within(kTierCount - 1)) report_eviction();
  }
  report(slot);
  trim(slot);
}

void BlockTree::trim(std::uint32_t slot) {
  Branch& branch = branches_[slot];
  for (; !branch.blocks.empty() && !branch.blocks.back().is_within(kTierCount - 1); branch.blocks.pop_back()) {
    places_.erase(branch.blocks.back().hash);
    branch.is_sealed = true;
  }
  if (4 * branch.blocks.size() < branch.blocks.capacity()) branch.blocks.shrink_to_fit();
  if (!branch.blocks.empty()) return;
  branch = {};
  free_slots_.push_back(slot);
}

// An engine announces each removed block by itself, so the changes of one branch are merged.
void BlockTree::report(std::uint32_t slot) {
  const tree_change::Branch& summary = branches_[slot].summary;
  auto* last = changes_.empty() ? nullptr : std::get_if<tree_change::Branch>(&changes_.back());
  if (last != nullptr && last->slot == slot) {
    *last = summary;
  } else {
    changes_.emplace_back(summary);
  }
}

void BlockTree::report_eviction() {
  if (!std::exchange(has_evicted_, true)) changes_.emplace_back(tree_change::Eviction{});
}

void BlockTree::reset(const TreeChange& why) {
  BlockTree empty;
  empty.generations_ = generations_;
  empty.changes_ = std::move(changes_);
  *this = std::move(empty);
  changes_.push_back(why);
}

BranchPoint BlockTree::end_of(Place place) const {
  return {place.branch, branches_[place.branch].summary.generation, (place.index + 1) * block_tokens_};
}

}  // namespace kvroute
