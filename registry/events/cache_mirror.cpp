#include "registry/events/cache_mirror.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace kvroute {
namespace {

// For this long after an attempt's end, its events may still come.
constexpr std::chrono::seconds kLongestLag(2);
constexpr std::size_t kMaxUnclaimed = 16384, kMaxUnnamed = 128, kMaxUnmatched = 16, kMaxPathRuns = 2048;
constexpr unsigned kMostUnannounced = 3;
constexpr std::uint32_t kFewestDoubtedTokens = 128;

std::uint32_t tokens_along(std::span<const RunPoint> path) {
  std::uint64_t tokens = 0;
  for (const RunPoint& point : path) tokens += point.tokens;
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
    if (const auto* run = std::get_if<tree_change::BlockRun>(&change)) {
      if (run->number >= runs_.size()) runs_.resize(run->number + 1);
      runs_[run->number] = *run;
    } else if (const auto* kept = std::get_if<tree_change::Checkpoints>(&change)) {
      window_tokens_ = kept->window_tokens;
      if (kept->number >= checkpoints_.size()) checkpoints_.resize(kept->number + 1);
      if (kept->generation != 0) checkpoints_[kept->number] = *kept;
    } else if (const auto* growth = std::get_if<tree_change::Growth>(&change)) {
      grow(*growth, now);
    } else if (std::holds_alternative<tree_change::Eviction>(change)) {
      has_evicted_ = true;
    } else {
      runs_ = {};
      checkpoints_ = {};
      window_tokens_ = 0;
      unnamed_.clear();
      if (std::holds_alternative<tree_change::Cleared>(change)) continue;
      ++epoch_;
      has_links_ = false;
    }
  }
  for (const std::shared_ptr<BlockLink>& link : unmatched_) match_unnamed(*link);
  std::erase_if(unmatched_, [](const std::shared_ptr<BlockLink>& link) { return !link->path.empty(); });
}

void CacheMirror::grow(const tree_change::Growth& growth, Time now) {
  block_tokens_ = growth.block_tokens;
  if (growth.attempt_id == 0) return note_unnamed(growth, now);
  has_seen_attempt_ids_ = true;
  auto entry = links_.find(growth.attempt_id);
  if (entry == links_.end()) {
    if (expiries_.size() >= kMaxUnclaimed) return;
    entry = links_.emplace(growth.attempt_id, std::make_shared<BlockLink>()).first;
    expiries_.push_back({now + kLongestLag, growth.attempt_id, false});
  }
  BlockLink& link = *entry->second;
  const bool has_path = !link.path.empty() && link.epoch == epoch_;
  if (has_path && link.path.back() == growth.from && growth.from.generation == growth.to.generation) {
    link.path.back() = growth.to;
    return;
  }
  // After a gap, its own earlier stores are a part of the depth that is unknown, which `cached` does not cover.
  if (!link.path.empty() && !has_path) return;
  const std::uint32_t first_store = link.first_store;
  lead_to(link, growth.to, growth.tokens);
  if (has_path) link.first_store = first_store;
}

const tree_change::BlockRun* CacheMirror::run_at(RunPoint point) const {
  const bool exists = point.number < runs_.size() && runs_[point.number].generation == point.generation;
  return exists ? &runs_[point.number] : nullptr;
}

bool CacheMirror::find_path(RunPoint end, std::vector<RunPoint>& path) const {
  path.clear();
  for (RunPoint point = end; point.generation != 0;) {
    const tree_change::BlockRun* run = run_at(point);
    if (run == nullptr || run->present.back() < point.tokens || path.size() == kMaxPathRuns) return false;
    path.push_back(std::exchange(point, run->parent));
  }
  std::ranges::reverse(path);
  return true;
}

void CacheMirror::lead_to(BlockLink& link, RunPoint end, std::uint32_t tokens) {
  if (!find_path(end, path_)) return;
  link.path = path_;
  link.epoch = epoch_;
  link.is_orphan = run_at(path_.front())->is_orphan;
  link.first_store = tokens_along(path_) - std::min(tokens_along(path_), tokens);
  has_links_ = has_links_ || link.is_claimed;
}

void CacheMirror::note_unnamed(const tree_change::Growth& growth, Time now) {
  if (const auto row = std::ranges::find(unnamed_, growth.from, &Unnamed::end); row != unnamed_.end()) {
    row->end = growth.to;
    row->tokens += growth.tokens;
    return;
  }
  if (unnamed_.size() == kMaxUnnamed) unnamed_.pop_front();
  Unnamed& row = unnamed_.emplace_back(Unnamed{growth.to, growth.tokens, {}, now});
  if (find_path(growth.from, path_) && (path_.empty() || !run_at(path_.front())->is_orphan))
    row.depth = tokens_along(path_);
}

// With no attempt id, an attempt is known by where its stores begin and end, if no other's are alike.
void CacheMirror::match_unnamed(BlockLink& link) {
  const auto is_near = [this](std::int64_t a, std::int64_t b) { return std::abs(a - b) <= block_tokens_; };
  const auto fits = [&](const Unnamed& row) {
    // A hit that was loaded from another tier is stored anew.
    const std::int64_t start = row.depth.value_or(link.tokens.cached), end = start + row.tokens;
    return row.began_at >= link.placed_at && start <= std::int64_t{link.tokens.cached} + block_tokens_ &&
           (is_near(end, link.tokens.prompt) || is_near(end, std::int64_t{link.tokens.prompt} + link.tokens.output));
  };
  if (!link.path.empty() || std::ranges::count_if(unnamed_, fits) != 1) return;
  const auto row = std::ranges::find_if(unnamed_, fits);
  lead_to(link, row->end, row->tokens);
  unnamed_.erase(row);
}

std::shared_ptr<BlockLink> CacheMirror::begin(std::uint64_t attempt_id, Time now) {
  expire(now);
  std::shared_ptr<BlockLink>& link = links_[attempt_id];
  if (!link) link = std::make_shared<BlockLink>();
  link->placed_at = now;
  link->is_claimed = true;
  return link;
}

bool CacheMirror::expects_stores(const BlockLink& link) const {
  return link.tokens.prompt >= std::uint64_t{link.tokens.cached} + std::uint64_t{2} * block_tokens_;
}

// Each prompt of a list misses by a token, and a hit that is only predicted may be off by much.
bool CacheMirror::is_unannounced(const BlockLink& link) const {
  const BlockLink::Counts& tokens = link.tokens;
  return link.path.empty() && last_batch_at_ < link.placed_at && expects_stores(link) && tokens.is_one_prompt &&
         (tokens.is_cached_reported ||
          tokens.prompt - tokens.cached > std::max(tokens.prompt / 4, kFewestDoubtedTokens));
}

// On an engine that stamps attempt ids, a store with no attempt id is another client's, unless the attempt is known to
// have made one.
bool CacheMirror::may_match_unnamed(const BlockLink& link) const {
  return link.tokens.is_prompt_reported &&
         (!has_seen_attempt_ids_ || (link.tokens.is_cached_reported && expects_stores(link)));
}

// A hot prefix is never announced again, so its length comes from the reported hit, or else from where the path ends.
std::uint32_t CacheMirror::unseen_tokens(const BlockLink& link) const {
  if (!link.is_orphan) return 0;
  if (link.tokens.is_cached_reported) return link.tokens.cached - std::min(link.tokens.cached, link.first_store);
  const std::uint32_t computed = link.tokens.prompt + std::max(link.tokens.output, 1U) - 1;
  const std::uint32_t stored = computed - computed % std::max(block_tokens_, 1U);
  return stored - std::min(stored, tokens_along(link.path));
}

bool CacheMirror::end(std::uint64_t attempt_id, std::optional<BlockLink::Counts> prefilled, Time now) {
  const auto entry = links_.find(attempt_id);
  if (entry == links_.end()) return false;
  if (!prefilled) {
    links_.erase(entry);
    return false;
  }
  BlockLink& link = *entry->second;
  link.tokens = *prefilled;
  expiries_.push_back({now + kLongestLag, attempt_id, true});
  if (may_match_unnamed(link)) match_unnamed(link);
  if (may_match_unnamed(link) && link.path.empty()) {
    if (unmatched_.size() == kMaxUnmatched) unmatched_.pop_front();
    unmatched_.push_back(entry->second);
  }
  has_links_ = has_links_ || (!link.path.empty() && link.epoch == epoch_);
  return !link.path.empty() || expects_stores(link);
}

void CacheMirror::expire(Time now) {
  for (; !expiries_.empty() && expiries_.front().at <= now; expiries_.pop_front()) {
    const Expiry& expiry = expiries_.front();
    const auto entry = links_.find(expiry.attempt_id);
    if (entry == links_.end() || (entry->second->is_claimed && !expiry.has_ended)) continue;
    // An idle engine says nothing, so only work that it has not announced is silence.
    const BlockLink& link = *entry->second;
    if (is_unannounced(link) && (link.tokens.is_cached_reported || ++unannounced_ >= kMostUnannounced))
      is_silent_ = true;
    std::erase(unmatched_, entry->second);
    links_.erase(entry);
  }
}

std::optional<TokensByTier> CacheMirror::held(const BlockLink& link, std::uint32_t limit) const {
  if (link.path.empty() || link.epoch != epoch_ || is_silent_) return std::nullopt;
  const std::uint32_t unseen = unseen_tokens(link);
  TokensByTier held{limit, limit, limit};
  std::uint64_t start = unseen;
  for (const RunPoint& point : link.path) {
    const tree_change::BlockRun* run = run_at(point);
    for (std::size_t tier = 0; tier < kTierCount; ++tier) {
      const std::uint32_t present = run != nullptr ? run->present.at(tier) : 0;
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

std::uint32_t CacheMirror::last_checkpoint(const BlockLink& link, std::uint32_t limit) const {
  // The engine has hit an unseen prefix, so it had a checkpoint there.
  std::uint64_t start = unseen_tokens(link), from = 0, to = start;
  std::uint64_t last = link.tokens.cached <= limit && link.is_orphan ? link.tokens.cached : 0;
  for (const RunPoint& point : link.path) {
    const bool has_any =
        point.number < checkpoints_.size() && checkpoints_[point.number].generation == point.generation;
    for (std::size_t i = 0; has_any && i < checkpoints_[point.number].spans.size(); ++i) {
      const tree_change::Checkpoints::Span span = checkpoints_[point.number].spans[i];
      if (span.from >= point.tokens || start + span.from >= limit) break;
      if (start + span.from != to) from = start + span.from;
      to = std::min<std::uint64_t>(start + std::min(span.to, point.tokens), limit - limit % block_tokens_);
      if (from == 0 || to >= from + window_tokens_) last = std::max(last, to);
    }
    start += point.tokens;
  }
  return static_cast<std::uint32_t>(last);
}

}  // namespace kvroute
