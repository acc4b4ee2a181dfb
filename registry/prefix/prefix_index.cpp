#include "registry/prefix/prefix_index.hpp"

namespace kvroute {

void PrefixIndex::reset(const Worker& worker) {
  if (worker.handle.slot >= caches_.size()) caches_.resize(worker.handle.slot + 1);
  caches_[worker.handle.slot] = std::make_shared<PrefixCache>(worker.spec->pins_blocks);
}

PrefixIndex::Hit PrefixIndex::hit(const BlockChain& prompt, const Worker& worker) const {
  const PrefixCache& cache = *caches_[worker.handle.slot];
  PrefixCache::Match match = cache.match(prompt.blocks);
  const std::uint32_t blocks = match.blocks;
  std::uint64_t held = std::uint64_t{blocks} * prompt.block_tokens;
  if (held >= prompt.tokens) {
    held = prompt.tokens - 1;
    match = cache.match(prompt.blocks.first(held / prompt.block_tokens));
  }
  // Where the engine's block size is unknown, ours stands in.
  const std::uint32_t unit = worker.block_tokens() != 0 ? worker.block_tokens() : prompt.block_tokens;
  const auto tokens = static_cast<std::uint32_t>(held);
  return {tokens - tokens % unit, match.holders, match.confirmed, blocks};
}

bool PrefixIndex::evicted_after(const BlockChain& prompt, const Hit& hit, const Worker& worker) const {
  return hit.blocks < prompt.blocks.size() && caches_[worker.handle.slot]->has_evicted(prompt.blocks[hit.blocks]);
}

PrefixIndex::Claim PrefixIndex::admit(const BlockChain& prompt, const Worker& worker) {
  const std::shared_ptr<PrefixCache>& cache = caches_[worker.handle.slot];
  cache->set_capacity(worker.cache_tokens());
  recent_holders_.note(prompt.blocks, prompt.block_tokens, worker.handle.slot);
  return {cache, cache->admit(prompt.blocks, prompt.block_tokens)};
}

void PrefixIndex::release(const Claim& claim, bool prefilled, PrefixCache::LastUse use) {
  if (const std::shared_ptr<PrefixCache> cache = claim.cache.lock()) cache->release(claim.hold, prefilled, use);
}

void PrefixIndex::add_oldest(const Stretch& stretch, const Worker& worker) {
  PrefixCache& cache = *caches_[worker.handle.slot];
  cache.set_capacity(worker.cache_tokens());
  cache.add_oldest(stretch);
  recent_holders_.note(stretch.blocks, stretch.block_tokens, worker.handle.slot);
}

}  // namespace kvroute
