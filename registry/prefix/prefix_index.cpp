#include "registry/prefix/prefix_index.hpp"

#include <cmath>
#include <ranges>

namespace kvroute {
namespace {

bool follows(const Landmarks::Landmark& landmark, const BlockChain& prompt, std::uint32_t blocks) {
  return landmark.mark.bytes / prompt.block_bytes == blocks;
}

// The last landmark in the block behind a match that the worker has too. It extends the match by that one's block.
const Landmarks::Landmark* reach_landmark(const BlockChain& prompt, const PrefixCache& cache, const Worker& worker,
                                          PrefixCache::Match& match) {
  for (const Landmarks::Landmark& each : std::views::reverse(prompt.landmarks)) {
    if (!follows(each, prompt, match.blocks)) continue;
    if (each.is_preamble || each.mark.bytes % prompt.block_bytes == 0) {
      const bool has_had_it = (each.workers & Landmarks::bit_of(worker.handle.slot)) != 0 && cache.cached_tokens() != 0;
      if (match.blocks != 0 || has_had_it) return &each;
    } else if (const std::optional<PrefixCache::Match> longer = cache.continued(match, each.mark.hash)) {
      match = *longer;
      return &each;
    }
  }
  return nullptr;
}

}  // namespace

void PrefixIndex::reset(const Worker& worker) {
  if (worker.handle.slot >= caches_.size()) caches_.resize(worker.handle.slot + 1);
  mirrors_.resize(caches_.size());
  landmarks_.make_room_for(caches_.size());
  caches_[worker.handle.slot] = std::make_shared<PrefixCache>(worker.spec->pins_blocks);
}

void PrefixIndex::forget(const Worker& worker) {
  caches_[worker.handle.slot].reset();
  mirrors_[worker.handle.slot].reset();
}

PrefixIndex::Hit PrefixIndex::hit(const BlockChain& prompt, const Worker& worker) const {
  const PrefixCache& cache = *caches_[worker.handle.slot];
  PrefixCache::Match match = cache.match(prompt.blocks);
  Hit hit{.sharers = match.holders, .confirmed = match.confirmed, .blocks = match.blocks};
  std::uint64_t held = prompt.tokens_in(match.blocks);
  if (held >= prompt.tokens) {
    const std::size_t all_but_last =
        prompt.landmarks.empty() ? (prompt.tokens - 1) / prompt.block_tokens : match.blocks - 1;
    const PrefixCache::Match shorter = cache.match(prompt.blocks.first(all_but_last));
    std::tie(hit.sharers, hit.confirmed) = std::tie(shorter.holders, shorter.confirmed);
  } else if (hit.landmark = reach_landmark(prompt, cache, worker, match); hit.landmark != nullptr) {
    const double reply = worker.reply_reuse.share(hit.landmark->ending) * hit.landmark->reply_tokens;
    held = hit.landmark->tokens + static_cast<std::uint64_t>(reply);
  }
  hit.tokens = static_cast<std::uint32_t>(std::min<std::uint64_t>(held, prompt.tokens - 1));
  // Where the engine's block size is unknown, ours stands in.
  const std::uint32_t own_unit = hit.landmark != nullptr ? 1 : prompt.block_tokens;
  hit.tokens -= hit.tokens % (worker.block_tokens() != 0 ? worker.block_tokens() : own_unit);
  if (hit.tokens != 0 && worker.feed.state != FeedStatus::State::off) correct(hit, prompt, match, worker);
  return hit;
}

void PrefixIndex::correct(Hit& hit, const BlockChain& prompt, const PrefixCache::Match& match,
                          const Worker& worker) const {
  const CacheMirror& mirror = *mirrors_[worker.handle.slot];
  const PrefixCache::Ties ties = caches_[worker.handle.slot]->ties(prompt.blocks, match);
  std::optional<TokensByTier> held = ties.last != nullptr ? mirror.held(*ties.last, hit.tokens) : std::nullopt;
  if (!held) return;
  // A later request may have brought the start of the prompt back.
  if (held->front() < hit.tokens && ties.earlier_blocks != 0) {
    const bool ends_at_preamble = !prompt.landmarks.empty() && prompt.landmarks.front().is_preamble &&
                                  follows(prompt.landmarks.front(), prompt, ties.earlier_blocks);
    const auto shared = static_cast<std::uint32_t>(std::min<std::uint64_t>(
        ends_at_preamble ? prompt.landmarks.front().tokens : prompt.tokens_in(ties.earlier_blocks), hit.tokens));
    const TokensByTier earlier = (ties.earlier != nullptr ? mirror.held(*ties.earlier, shared) : std::nullopt)
                                     .value_or(TokensByTier{shared, shared, shared});
    for (std::size_t tier = 0; tier < kTierCount; ++tier) held->at(tier) = std::max(held->at(tier), earlier.at(tier));
  }
  const auto [gpu, host, any] = *held;
  if (any < hit.tokens) hit.landmark = nullptr;
  hit.tokens = any;
  hit.offloaded = {host - gpu, any - host};
  hit.is_exact = true;
}

PrefixCache::Pruned PrefixIndex::fit(const Worker& worker) {
  PrefixCache& cache = *caches_[worker.handle.slot];
  const CacheMirror* mirror = mirrors_[worker.handle.slot].get();
  if (!is_exact(worker)) {
    cache.set_capacity(worker.cache_tokens());
    return {};
  }
  cache.set_capacity(2 * std::max(worker.cache_tokens(), worker.feed.tokens));  // This only bounds the memory.
  return cache.prune(worker.cache_tokens(), [mirror](const Tie& tie) -> std::optional<std::uint32_t> {
    const std::optional<TokensByTier> held = mirror->held(tie, INT32_MAX);
    if (!held) return std::nullopt;
    if (held->back() == 0 || held->back() == INT32_MAX) return held->back();
    // Our blocks are not equally many tokens each, and one that is kept in vain does no harm.
    return static_cast<std::uint32_t>(std::min<double>(1.05 * held->back() / tie.tokens_per_block + 2, INT32_MAX));
  });
}

void PrefixIndex::follow(Worker& worker, const FeedStatus& status, std::span<const TreeChange> changes, Time now) {
  std::shared_ptr<CacheMirror>& mirror = mirrors_[worker.handle.slot];
  const bool has_news = status.events != worker.feed.events || !changes.empty();
  worker.feed = status;
  // It stays once it is there, so that the ties of an earlier feed are told from new ones.
  if (!mirror) mirror = std::make_shared<CacheMirror>();
  if (has_news && status.state == FeedStatus::State::live) mirror->note_batch(now);
  mirror->apply(changes, now);
  mirror->expire(now);
  if (mirror->is_silent() && status.state != FeedStatus::State::off) worker.feed.state = FeedStatus::State::silent;
  PrefixCache& cache = *caches_[worker.handle.slot];
  if (std::ranges::any_of(changes,
                          [](const TreeChange& each) { return std::holds_alternative<tree_change::Cleared>(each); }))
    cache.drop_idle();
  if (changes.empty() || !mirror->is_exact()) return;

  // What is left of our prompts in a full cache is the part of it that we can count on.
  const auto cached = [&] { return static_cast<double>(cache.cached_tokens()); };
  const auto size = [&] { return static_cast<double>(worker.cache_tokens()); };
  const auto move_to = [&](double tokens) { worker.cache_correction.scale(tokens / size(), 0.001); };
  if (!mirror->has_evicted() && size() < 1.25 * cached()) move_to(1.25 * cached());
  const PrefixCache::Pruned pruned = fit(worker);
  // Prompts that the engine has yet to begin are in our count, and not in its own.
  const auto known = static_cast<double>(status.tokens);
  if (pruned.found_gone) {
    move_to(std::lerp(size(), std::clamp(cached(), 0.25 * known, known), 0.05));
  } else if (pruned.found_present && std::min(cached(), known) > size()) {
    move_to(std::lerp(size(), std::min(cached(), known), 0.05));
  }
}

bool PrefixIndex::evicted_after(const BlockChain& prompt, const Hit& hit, const Worker& worker) const {
  return hit.blocks < prompt.blocks.size() && caches_[worker.handle.slot]->has_evicted(prompt.blocks[hit.blocks]);
}

PrefixIndex::Claim PrefixIndex::admit(const BlockChain& prompt, const Worker& worker, std::uint64_t stamp, Time now) {
  const std::shared_ptr<PrefixCache>& cache = caches_[worker.handle.slot];
  const std::shared_ptr<CacheMirror>& mirror = mirrors_[worker.handle.slot];
  Claim claim{.cache = cache};
  if (worker.feed.state != FeedStatus::State::off) {
    claim = {cache, {}, mirror, mirror->begin(stamp, now), stamp};
    claim.blocks = prompt.landmarks.empty() ? static_cast<double>(prompt.tokens) / prompt.block_tokens
                                            : static_cast<double>(prompt.bytes) / prompt.block_bytes;
  }
  fit(worker);
  recent_holders_.note(prompt.blocks, prompt.block_tokens, worker.handle.slot);
  claim.hold = cache->admit(prompt.blocks, prompt.block_tokens);
  return claim;
}

void PrefixIndex::release(const Claim& claim, std::optional<Tie::Counts> prefilled, PrefixCache::LastUse use) {
  const std::shared_ptr<CacheMirror> mirror = claim.mirror.lock();
  const bool is_tied = mirror && mirror->end(claim.stamp, prefilled, use.at);
  if (is_tied) claim.tie->tokens_per_block = std::max(claim.tie->tokens.prompt, 1U) / claim.blocks;
  if (const std::shared_ptr<PrefixCache> cache = claim.cache.lock())
    cache->release(claim.hold, prefilled.has_value(), use, is_tied ? claim.tie : nullptr);
}

void PrefixIndex::add_oldest(const Stretch& stretch, const Worker& worker) {
  PrefixCache& cache = *caches_[worker.handle.slot];
  fit(worker);
  cache.add_oldest(stretch);
  recent_holders_.note(stretch.blocks, stretch.block_tokens, worker.handle.slot);
}

}  // namespace kvroute
