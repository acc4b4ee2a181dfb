#include "registry/prefix_index.hpp"

namespace kvroute {

void PrefixIndex::reset(const Worker& worker) {
  if (worker.handle.slot >= caches_.size()) caches_.resize(worker.handle.slot + 1);
  caches_[worker.handle.slot] = std::make_shared<PrefixCache>();
}

std::uint32_t PrefixIndex::cached_tokens(const BlockChain& prompt, const Worker& worker) const {
  const std::uint64_t held = caches_[worker.handle.slot]->match(prompt.blocks) * prompt.block_tokens;
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(held, prompt.tokens - 1));
}

void PrefixIndex::cached_tokens(const BlockChain& prompt, std::span<Worker* const> workers,
                                std::vector<std::uint32_t>& out) const {
  out.clear();
  if (!prompt.blocks.empty()) {
    for (const Worker* worker : workers) caches_[worker->handle.slot]->prefetch(prompt.blocks.front());
  }
  for (const Worker* worker : workers) out.push_back(cached_tokens(prompt, *worker));
}

std::uint32_t PrefixIndex::sharers(const BlockChain& prompt, std::uint32_t tokens, const Worker& worker) const {
  const std::size_t blocks = std::min<std::size_t>(tokens / prompt.block_tokens, prompt.blocks.size());
  return blocks == 0 ? 0 : caches_[worker.handle.slot]->holders(prompt.blocks[blocks - 1]);
}

bool PrefixIndex::confirmed(const BlockChain& prompt, std::uint32_t tokens, const Worker& worker) const {
  const std::size_t blocks = std::min<std::size_t>(tokens / prompt.block_tokens, prompt.blocks.size());
  return blocks != 0 && caches_[worker.handle.slot]->confirmed(prompt.blocks[blocks - 1]);
}

bool PrefixIndex::evicted_after(const BlockChain& prompt, std::uint32_t tokens, const Worker& worker) const {
  const std::size_t block = tokens / prompt.block_tokens;
  return block < prompt.blocks.size() && caches_[worker.handle.slot]->has_evicted(prompt.blocks[block]);
}

PrefixIndex::Claim PrefixIndex::admit(const BlockChain& prompt, const Worker& worker) {
  const std::shared_ptr<PrefixCache>& cache = caches_[worker.handle.slot];
  cache->set_capacity(worker.cache_tokens());
  return {cache, cache->admit(prompt.blocks, prompt.block_tokens)};
}

void PrefixIndex::release(const Claim& claim, bool prefilled) {
  if (const std::shared_ptr<PrefixCache> cache = claim.cache.lock()) cache->release(claim.hold, prefilled);
}

PrefixIndex::Use PrefixIndex::use(const Worker& worker) const {
  const PrefixCache& cache = *caches_[worker.handle.slot];
  return {cache.active_blocks(), cache.active_tokens(), cache.cached_tokens()};
}

}  // namespace kvroute
