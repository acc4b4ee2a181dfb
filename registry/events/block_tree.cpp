#include "registry/events/block_tree.hpp"

#include <algorithm>
#include <utility>

namespace kvroute {
namespace {

// With these, a block run's tokens fit 32 bits.
constexpr std::uint32_t kMaxEngineBlockTokens = 1 << 16;
constexpr std::uint64_t kMaxRunTokens = 1 << 24;

}  // namespace

bool BlockTree::Block::is_within(std::size_t tier) const {
  return std::any_of(copies.begin(), copies.begin() + tier + 1, [](std::uint8_t count) { return count != 0; });
}

void BlockTree::apply(const KvBatch& batch) {
  std::size_t since_clear = 0;
  bool has_measured = false;
  for (std::size_t i = 0; i < batch.events.size(); ++i) {
    const KvEvent& event = batch.events[i];
    if (event.kind == KvEvent::Kind::cleared) {
      clear();
      since_clear = i;
      continue;
    }
    if (!group_ && event.kind == KvEvent::Kind::stored && event.is_dense && event.tier == Tier::gpu)
      group_ = event.group;
    if (group_.value_or(event.group) != event.group || !event.is_dense || event.count == 0) continue;
    if (event.kind == KvEvent::Kind::removed) {
      for (const std::uint64_t hash : batch.hashes_of(event)) remove(event.tier, hash);
    } else if (is_chunk(event)) {
      if (!std::exchange(has_measured, true)) measure_chunks(batch, i);
      store_chunks(event, batch.hashes_of(event));
    } else if (event.block_tokens != 0 && event.block_tokens <= kMaxEngineBlockTokens) {
      store(event, batch.hashes_of(event));
    }
  }
  apply_sparse(batch, since_clear);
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
      runs_[last->run].summary.is_orphan = true;
      count_copy(*last, event.tier);
    }
  }
  if (last && event.tier != Tier::gpu) assume_copies(*last, event.tier);
  const RunPoint from = last ? end_of(*last) : RunPoint();
  // A request can have vLLM announce its hit again. A hybrid model also computes a cached prefix anew, but only where
  // it has no checkpoint.
  const auto end = event.parent ? places_.end() : places_.find(hashes.back());
  const bool has_checkpoint = end != places_.end() && runs_[end->second.run].blocks[end->second.index].groups[0] != 0;
  const bool may_repeat = !event.parent && (sparse_groups_.empty() || has_checkpoint);
  for (const std::uint64_t hash : hashes) {
    const auto known = places_.find(hash);
    const Place place = known != places_.end() ? known->second : append(last, hash);
    if (last && last->run != place.run) report(last->run);
    const bool has_copy = runs_[place.run].blocks[place.index].copies.at(index_of(event.tier)) != 0;
    if (!has_copy || (event.tier == Tier::gpu && !may_repeat)) count_copy(place, event.tier);
    last = place;
  }
  if (!last) return;
  if (event.tier != Tier::gpu) return report(last->run);
  const auto tokens = static_cast<std::uint32_t>(std::min<std::uint64_t>(hashes.size() * block_tokens_, kMaxRunTokens));
  report({from, end_of(*last), tokens, block_tokens_, event.attempt_id});
}

// What leads to an offloaded block may have been offloaded before we listened, and is then never announced again.
void BlockTree::assume_copies(Place end, Tier tier) {
  for (std::optional<Place> at = end; at; at = parent_of(at->run)) {
    std::uint32_t first = at->index + 1;
    while (first != 0 && runs_[at->run].blocks[first - 1].copies.at(index_of(tier)) == 0) --first;
    for (std::uint32_t i = first; i <= at->index; ++i) count_copy({at->run, i}, tier);
    if (first <= at->index) report(at->run);
    if (first != 0) return;
  }
}

std::optional<BlockTree::Place> BlockTree::parent_of(std::uint32_t number) const {
  const RunPoint parent = runs_[number].summary.parent;
  const bool is_known = parent.generation != 0 && runs_[parent.number].summary.generation == parent.generation &&
                        parent.tokens <= runs_[parent.number].blocks.size() * block_tokens_;
  return is_known ? std::optional(Place{parent.number, parent.tokens / block_tokens_ - 1}) : std::nullopt;
}

// Older releases of SGLang announce each stored block by itself, so stores in a row are merged.
void BlockTree::report(tree_change::Growth growth) {
  const auto* earlier = changes_.empty() ? nullptr : std::get_if<tree_change::Growth>(&changes_.back());
  if (earlier != nullptr && earlier->to == growth.from && earlier->attempt_id == growth.attempt_id &&
      earlier->tokens < kMaxRunTokens) {
    growth.from = earlier->from;
    growth.tokens += earlier->tokens;
    changes_.pop_back();
  }
  report(growth.to.number);
  changes_.emplace_back(growth);
}

BlockTree::Place BlockTree::append(std::optional<Place> after, std::uint64_t hash) {
  const auto may_grow = [this](Place end) {
    const BlockRun& run = runs_[end.run];
    return !run.is_sealed && end.index + 1 == run.blocks.size() && end_of(end).tokens < kMaxRunTokens;
  };
  std::uint32_t number = 0;
  if (after && may_grow(*after)) {
    number = after->run;
  } else {
    if (free_numbers_.empty()) {
      free_numbers_.push_back(static_cast<std::uint32_t>(runs_.size()));
      runs_.emplace_back();
    }
    number = free_numbers_.back();
    free_numbers_.pop_back();
    generations_ = std::max(generations_ + 1, 1U);
    runs_[number].summary = {number, generations_, after ? end_of(*after) : RunPoint()};
  }
  std::vector<Block>& blocks = runs_[number].blocks;
  blocks.push_back({hash});
  return places_[hash] = {number, static_cast<std::uint32_t>(blocks.size() - 1)};
}

void BlockTree::count_copy(Place place, Tier tier) {
  BlockRun& run = runs_[place.run];
  std::uint8_t& copies = run.blocks[place.index].copies.at(index_of(tier));
  if (copies != UINT8_MAX) ++copies;
  for (std::size_t within = index_of(tier); within < kTierCount; ++within) {
    std::uint32_t& present = run.summary.present.at(within);
    if (present != place.index * block_tokens_) continue;
    for (std::size_t i = place.index; i < run.blocks.size() && run.blocks[i].is_within(within); ++i)
      present += block_tokens_;
  }
}

void BlockTree::remove(Tier tier, std::uint64_t hash) {
  const auto known = places_.find(hash);
  if (known == places_.end()) return report_eviction();
  const Place end = known->second;
  const std::uint32_t width =
      tier == Tier::gpu ? 1 : std::exchange(runs_[end.run].blocks[end.index].chunk.at(index_of(tier) - 1), 0);
  std::uint32_t last = end.run;
  for_last(std::max(width, 1U), end, [&](Place each) {
    if (const std::uint32_t before = std::exchange(last, each.run); before != each.run && before != end.run)
      trim(before);
    BlockRun& run = runs_[each.run];
    Block& block = run.blocks[each.index];
    if (std::uint8_t& copies = block.copies.at(index_of(tier)); copies != 0) --copies;
    for (std::size_t within = index_of(tier); within < kTierCount && !block.is_within(within); ++within)
      run.summary.present.at(within) = std::min(run.summary.present.at(within), each.index * block_tokens_);
    if (!block.is_within(kTierCount - 1)) report_eviction();
    report(each.run);
  });
  trim(end.run);
}

void BlockTree::trim(std::uint32_t number) {
  BlockRun& run = runs_[number];
  for (; !run.blocks.empty() && !run.blocks.back().is_within(kTierCount - 1); run.blocks.pop_back()) {
    places_.erase(run.blocks.back().hash);
    run.is_sealed = true;
  }
  if (4 * run.blocks.size() < run.blocks.capacity()) run.blocks.shrink_to_fit();
  if (!run.blocks.empty()) return;
  run = {};
  free_numbers_.push_back(number);
}

// An engine announces each removed block by itself, so the changes of one block run are merged.
void BlockTree::report(std::uint32_t number) {
  const tree_change::BlockRun& summary = runs_[number].summary;
  auto* last = changes_.empty() ? nullptr : std::get_if<tree_change::BlockRun>(&changes_.back());
  if (last != nullptr && last->number == number) {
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

RunPoint BlockTree::end_of(Place place) const {
  return {place.run, runs_[place.run].summary.generation, (place.index + 1) * block_tokens_};
}

}  // namespace kvroute
