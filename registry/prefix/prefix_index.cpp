#include "registry/prefix/prefix_index.hpp"

#include <cmath>

namespace kvroute {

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

std::uint64_t PrefixIndex::victims(std::uint64_t tokens, std::uint64_t loaded, const Worker& worker,
                                   std::vector<PrefixCache::Victim>& out) const {
  const PrefixCache& cache = *caches_[worker.handle.slot];
  cache.victims(tokens, worker.cache_tokens(), out);
  const std::uint64_t running = std::min(cache.active_tokens(), cache.cached_tokens()) + tokens + loaded;
  return running - std::min(running, worker.gpu_tokens());
}

void PrefixIndex::add_oldest(const Stretch& stretch, const Worker& worker) {
  PrefixCache& cache = *caches_[worker.handle.slot];
  fit(worker);
  cache.add_oldest(stretch);
  recent_holders_.note(stretch.blocks, stretch.block_tokens, worker.handle.slot);
}

}  // namespace kvroute
