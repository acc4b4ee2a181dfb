#include "registry/events/cache_mirror.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace kvroute {
namespace {

// For this long after an attempt's end, its events may still come.
constexpr std::chrono::seconds kLongestLag(2);
constexpr std::size_t kMaxUnclaimed = 16384, kMaxUnstamped = 128, kMaxUnmatched = 16, kMaxPathBranches = 2048;
constexpr unsigned kMostUnannounced = 3;

std::uint32_t tokens_along(std::span<const BranchPoint> path) {
  std::uint64_t tokens = 0;
  for (const BranchPoint& point : path) tokens += point.tokens;
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(tokens, INT32_MAX));
}

}  // namespace

void CacheMirror::note_batch(Time now) {
  last_batch_at_ = now;
  is_silent_ = false;
  unannounced_ = 0;
}

void CacheMirror::apply(std::span<const TreeChange> changes, Time now) {
  for (const TreeChange& change : changes) {
    if (const auto* branch = std::get_if<tree_change::Branch>(&change)) {
      if (branch->slot >= branches_.size()) branches_.resize(branch->slot + 1);
      branches_[branch->slot] = *branch;
    } else if (const auto* growth = std::get_if<tree_change::Growth>(&change)) {
      grow(*growth, now);
    } else if (std::holds_alternative<tree_change::Eviction>(change)) {
      has_evicted_ = true;
    } else {
      branches_ = {};
      unstamped_.clear();
      if (std::holds_alternative<tree_change::Cleared>(change)) continue;
      ++epoch_;
      has_ties_ = false;
    }
  }
  for (const std::shared_ptr<Tie>& tie : unmatched_) match_unstamped(*tie);
  std::erase_if(unmatched_, [](const std::shared_ptr<Tie>& tie) { return !tie->path.empty(); });
}

void CacheMirror::grow(const tree_change::Growth& growth, Time now) {
  block_tokens_ = growth.block_tokens;
  if (growth.stamp == 0) return note_unstamped(growth, now);
  has_seen_stamps_ = true;
  auto entry = ties_.find(growth.stamp);
  if (entry == ties_.end()) {
    if (expiries_.size() >= kMaxUnclaimed) return;
    entry = ties_.emplace(growth.stamp, std::make_shared<Tie>()).first;
    expiries_.push_back({now + kLongestLag, growth.stamp, false});
  }
  Tie& tie = *entry->second;
  const bool has_path = !tie.path.empty() && tie.epoch == epoch_;
  if (has_path && tie.path.back() == growth.from && growth.from.generation == growth.to.generation) {
    tie.path.back() = growth.to;
    return;
  }
  // After a gap, its own earlier stores are a part of the depth that is unknown, which `cached` does not cover.
  if (!tie.path.empty() && !has_path) return;
  const std::uint32_t first_store = tie.first_store;
  lead_to(tie, growth.to, growth.tokens);
  if (has_path) tie.first_store = first_store;
}

const tree_change::Branch* CacheMirror::branch_at(BranchPoint point) const {
  const bool exists = point.slot < branches_.size() && branches_[point.slot].generation == point.generation;
  return exists ? &branches_[point.slot] : nullptr;
}

bool CacheMirror::find_path(BranchPoint end, std::vector<BranchPoint>& path) const {
  path.clear();
  for (BranchPoint point = end; point.generation != 0;) {
    const tree_change::Branch* branch = branch_at(point);
    if (branch == nullptr || branch->present.back() < point.tokens || path.size() == kMaxPathBranches) return false;
    path.push_back(std::exchange(point, branch->parent));
  }
  std::ranges::reverse(path);
  return true;
}

void CacheMirror::lead_to(Tie& tie, BranchPoint end, std::uint32_t tokens) {
  if (!find_path(end, path_)) return;
  tie.path = path_;
  tie.epoch = epoch_;
  tie.is_orphan = branch_at(path_.front())->is_orphan;
  tie.first_store = tokens_along(path_) - std::min(tokens_along(path_), tokens);
  has_ties_ = has_ties_ || tie.is_claimed;
}

void CacheMirror::note_unstamped(const tree_change::Growth& growth, Time now) {
  if (const auto row = std::ranges::find(unstamped_, growth.from, &Unstamped::end); row != unstamped_.end()) {
    row->end = growth.to;
    row->tokens += growth.tokens;
    return;
  }
  if (unstamped_.size() == kMaxUnstamped) unstamped_.pop_front();
  Unstamped& row = unstamped_.emplace_back(Unstamped{growth.to, growth.tokens, {}, now});
  if (find_path(growth.from, path_) && (path_.empty() || !branch_at(path_.front())->is_orphan))
    row.depth = tokens_along(path_);
}

// With no stamp, an attempt is known by where its stores begin and end, if no other's are alike.
void CacheMirror::match_unstamped(Tie& tie) {
  const auto is_near = [this](std::int64_t a, std::int64_t b) { return std::abs(a - b) <= block_tokens_; };
  const auto fits = [&](const Unstamped& row) {
    // A hit that was loaded from another tier is stored anew.
    const std::int64_t start = row.depth.value_or(tie.tokens.cached), end = start + row.tokens;
    return row.began_at >= tie.placed_at && start <= std::int64_t{tie.tokens.cached} + block_tokens_ &&
           (is_near(end, tie.tokens.prompt) || is_near(end, std::int64_t{tie.tokens.prompt} + tie.tokens.output));
  };
  if (!tie.path.empty() || std::ranges::count_if(unstamped_, fits) != 1) return;
  const auto row = std::ranges::find_if(unstamped_, fits);
  lead_to(tie, row->end, row->tokens);
  unstamped_.erase(row);
}

std::shared_ptr<Tie> CacheMirror::begin(std::uint64_t stamp, Time now) {
  expire(now);
  std::shared_ptr<Tie>& tie = ties_[stamp];
  if (!tie) tie = std::make_shared<Tie>();
  tie->placed_at = now;
  tie->is_claimed = true;
  return tie;
}

bool CacheMirror::expects_stores(const Tie& tie) const {
  return tie.tokens.prompt >= std::uint64_t{tie.tokens.cached} + std::uint64_t{2} * block_tokens_;
}

// On an engine that stamps, a store with no stamp is another client's, unless the attempt is known to have made one.
bool CacheMirror::may_match_unstamped(const Tie& tie) const {
  return tie.tokens.is_prompt_reported && (!has_seen_stamps_ || (tie.tokens.is_cached_reported && expects_stores(tie)));
}

// A hot prefix is never announced again, so its length comes from the reported hit, or else from where the path ends.
std::uint32_t CacheMirror::unseen_tokens(const Tie& tie) const {
  if (!tie.is_orphan) return 0;
  if (tie.tokens.is_cached_reported) return tie.tokens.cached - std::min(tie.tokens.cached, tie.first_store);
  const std::uint32_t computed = tie.tokens.prompt + std::max(tie.tokens.output, 1U) - 1;
  const std::uint32_t stored = computed - computed % std::max(block_tokens_, 1U);
  return stored - std::min(stored, tokens_along(tie.path));
}

bool CacheMirror::end(std::uint64_t stamp, std::optional<Tie::Counts> prefilled, Time now) {
  const auto entry = ties_.find(stamp);
  if (entry == ties_.end()) return false;
  if (!prefilled) {
    ties_.erase(entry);
    return false;
  }
  Tie& tie = *entry->second;
  tie.tokens = *prefilled;
  expiries_.push_back({now + kLongestLag, stamp, true});
  if (may_match_unstamped(tie)) match_unstamped(tie);
  if (may_match_unstamped(tie) && tie.path.empty()) {
    if (unmatched_.size() == kMaxUnmatched) unmatched_.pop_front();
    unmatched_.push_back(entry->second);
  }
  has_ties_ = has_ties_ || (!tie.path.empty() && tie.epoch == epoch_);
  return !tie.path.empty() || expects_stores(tie);
}

void CacheMirror::expire(Time now) {
  for (; !expiries_.empty() && expiries_.front().at <= now; expiries_.pop_front()) {
    const Expiry& expiry = expiries_.front();
    const auto entry = ties_.find(expiry.stamp);
    if (entry == ties_.end() || (entry->second->is_claimed && !expiry.has_ended)) continue;
    // An idle engine says nothing, so only work that it has not announced is silence.
    const Tie& tie = *entry->second;
    if (tie.path.empty() && expects_stores(tie) && last_batch_at_ < tie.placed_at &&
        (tie.tokens.is_cached_reported || ++unannounced_ >= kMostUnannounced))
      is_silent_ = true;
    std::erase(unmatched_, entry->second);
    ties_.erase(entry);
  }
}

std::optional<TokensByTier> CacheMirror::held(const Tie& tie, std::uint32_t limit) const {
  if (tie.path.empty() || tie.epoch != epoch_ || is_silent_) return std::nullopt;
  const std::uint32_t unseen = unseen_tokens(tie);
  TokensByTier held{limit, limit, limit};
  std::uint64_t start = unseen;
  for (const BranchPoint& point : tie.path) {
    const tree_change::Branch* branch = branch_at(point);
    for (std::size_t tier = 0; tier < kTierCount; ++tier) {
      const std::uint32_t present = branch != nullptr ? branch->present.at(tier) : 0;
      // Once the one block that we know of an unseen prefix is gone, the rest is going too.
      const std::uint64_t reach = present == 0 && start == unseen ? 0 : start + present;
      if (present < point.tokens)
        held.at(tier) = static_cast<std::uint32_t>(std::min<std::uint64_t>(held.at(tier), reach));
    }
    start += point.tokens;
    if (start >= held.back()) break;
  }
  return held;
}

}  // namespace kvroute
