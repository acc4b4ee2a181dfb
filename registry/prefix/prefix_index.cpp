#include "registry/prefix/prefix_index.hpp"

#include <cmath>
#include <ranges>

namespace kvroute {
namespace {

bool follows(const TokenPositions::Position& position, const BlockChain& prompt, std::uint32_t blocks) {
  return position.boundary.bytes / prompt.block_bytes == blocks;
}

// The last token position in the block behind a match that the worker has too. It extends the match by that one's
// block.
const TokenPositions::Position* reach_position(const BlockChain& prompt, const PrefixCache& cache, const Worker& worker,
                                               PrefixCache::Match& match) {
  for (const TokenPositions::Position& each : std::views::reverse(prompt.positions)) {
    if (!follows(each, prompt, match.blocks)) continue;
    if (each.is_preamble || each.boundary.bytes % prompt.block_bytes == 0) {
      const bool has_had_it =
          (each.workers & TokenPositions::bit_of(worker.handle.slot)) != 0 && cache.cached_tokens() != 0;
      if (match.blocks != 0 || has_had_it) return &each;
    } else if (const std::optional<PrefixCache::Match> longer = cache.continued(match, each.boundary.hash)) {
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
  positions_.make_room_for(caches_.size());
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
        prompt.positions.empty() ? (prompt.tokens - 1) / prompt.block_tokens : match.blocks - 1;
    const PrefixCache::Match shorter = cache.match(prompt.blocks.first(all_but_last));
    std::tie(hit.sharers, hit.confirmed) = std::tie(shorter.holders, shorter.confirmed);
  } else if (hit.position = reach_position(prompt, cache, worker, match); hit.position != nullptr) {
    const double reply = worker.reply_reuse.share(hit.position->ending) * hit.position->reply_tokens;
    held = hit.position->tokens + static_cast<std::uint64_t>(reply);
  }
  hit.tokens = static_cast<std::uint32_t>(std::min<std::uint64_t>(held, prompt.tokens - 1));
  // Where the engine's block size is unknown, ours stands in.
  const std::uint32_t own_unit = hit.position != nullptr ? 1 : prompt.block_tokens;
  hit.tokens -= hit.tokens % (worker.block_tokens() != 0 ? worker.block_tokens() : own_unit);
  if (hit.tokens != 0 && worker.feed.state != FeedStatus::State::off) correct(hit, prompt, match, worker);
  return hit;
}

void PrefixIndex::correct(Hit& hit, const BlockChain& prompt, const PrefixCache::Match& match,
                          const Worker& worker) const {
  const CacheMirror& mirror = *mirrors_[worker.handle.slot];
  const PrefixCache::BlockLinks links = caches_[worker.handle.slot]->links(prompt.blocks, match);
  std::optional<TokensByTier> held = links.last != nullptr ? mirror.held(*links.last, hit.tokens) : std::nullopt;
  if (!held) return;
  // A later request may have brought the start of the prompt back.
  if (held->front() < hit.tokens && links.earlier_blocks != 0) {
    const bool ends_at_preamble = !prompt.positions.empty() && prompt.positions.front().is_preamble &&
                                  follows(prompt.positions.front(), prompt, links.earlier_blocks);
    const auto shared = static_cast<std::uint32_t>(std::min<std::uint64_t>(
        ends_at_preamble ? prompt.positions.front().tokens : prompt.tokens_in(links.earlier_blocks), hit.tokens));
    const TokensByTier earlier = (links.earlier != nullptr ? mirror.held(*links.earlier, shared) : std::nullopt)
                                     .value_or(TokensByTier{shared, shared, shared});
    for (std::size_t tier = 0; tier < kTierCount; ++tier) held->at(tier) = std::max(held->at(tier), earlier.at(tier));
  }
  const auto [gpu, host, any] = *held;
  if (any < hit.tokens) hit.position = nullptr;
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
  return cache.prune(worker.cache_tokens(), [mirror](const BlockLink& link) -> std::optional<std::uint32_t> {
    const std::optional<TokensByTier> held = mirror->held(link, INT32_MAX);
    if (!held) return std::nullopt;
    if (held->back() == 0 || held->back() == INT32_MAX) return held->back();
    // Our blocks are not equally many tokens each, and one that is kept in vain does no harm.
    return static_cast<std::uint32_t>(std::min<double>(1.05 * held->back() / link.tokens_per_block + 2, INT32_MAX));
  });
}

void PrefixIndex::follow(Worker& worker, const FeedStatus& status, std::span<const TreeChange> changes, Time now) {
  std::shared_ptr<CacheMirror>& mirror = mirrors_[worker.handle.slot];
  const bool has_news = status.events != worker.feed.events || !changes.empty();
  worker.feed = status;
  // It stays once it is there, so that the block links of an earlier feed are told from new ones.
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

PrefixIndex::Claim PrefixIndex::insert(const BlockChain& prompt, const Worker& worker, std::uint64_t attempt_id,
                                       Time now) {
  const std::shared_ptr<PrefixCache>& cache = caches_[worker.handle.slot];
  const std::shared_ptr<CacheMirror>& mirror = mirrors_[worker.handle.slot];
  Claim claim{.cache = cache};
  if (worker.feed.state != FeedStatus::State::off) {
    claim = {cache, {}, mirror, mirror->begin(attempt_id, now), attempt_id};
    claim.blocks = prompt.positions.empty() ? static_cast<double>(prompt.tokens) / prompt.block_tokens
                                            : static_cast<double>(prompt.bytes) / prompt.block_bytes;
  }
  fit(worker);
  recent_holders_.note(prompt.blocks, prompt.block_tokens, worker.handle.slot);
  claim.hold = cache->insert(prompt.blocks, prompt.block_tokens);
  return claim;
}

void PrefixIndex::release(const Claim& claim, std::optional<BlockLink::Counts> prefilled, PrefixCache::LastUse use) {
  const std::shared_ptr<CacheMirror> mirror = claim.mirror.lock();
  const bool is_linked = mirror && mirror->end(claim.attempt_id, prefilled, use.at);
  if (is_linked) claim.link->tokens_per_block = std::max(claim.link->tokens.prompt, 1U) / claim.blocks;
  if (const std::shared_ptr<PrefixCache> cache = claim.cache.lock())
    cache->release(claim.hold, prefilled.has_value(), use, is_linked ? claim.link : nullptr);
}

void PrefixIndex::add_oldest(const Stretch& stretch, const Worker& worker) {
  PrefixCache& cache = *caches_[worker.handle.slot];
  fit(worker);
  cache.add_oldest(stretch);
  recent_holders_.note(stretch.blocks, stretch.block_tokens, worker.handle.slot);
}

}  // namespace kvroute
