#pragma once

#include "registry/nodes.hpp"
#include "registry/prefix_cache.hpp"

namespace kvroute {

// A prompt as the prefix index takes it.
struct BlockChain {
  std::span<const std::uint64_t> blocks;
  std::uint32_t block_tokens = 1;
  std::uint32_t tokens = 1;
};

// Answers one question: how many of this prompt's tokens does each worker probably hold?
class PrefixIndex {
 public:
  // A request's claim on its blocks. It outlives a reset of its worker harmlessly.
  struct Claim {
    std::weak_ptr<PrefixCache> cache;
    PrefixCache::Hold hold;
  };
  struct Use {
    std::uint32_t active_blocks;
    std::uint64_t active_tokens, cached_tokens;
  };

  // The worker starts empty: it is new, has restarted or runs something else now.
  void reset(const Worker& worker);
  void forget(const Worker& worker) { caches_[worker.handle.slot].reset(); }

  // An engine always computes the last token, so a hit is less than the whole prompt.
  std::uint32_t cached_tokens(const BlockChain& prompt, const Worker& worker) const;
  void cached_tokens(const BlockChain& prompt, std::span<Worker* const> workers, std::vector<std::uint32_t>& out) const;

  // The worker's requests in flight that begin with the prompt's first `tokens`.
  std::uint32_t sharers(const BlockChain& prompt, std::uint32_t tokens, const Worker& worker) const;
  // Whether the worker is known to have computed those tokens. It may miss a prefix that is still being prefilled.
  bool confirmed(const BlockChain& prompt, std::uint32_t tokens, const Worker& worker) const;
  // Whether the worker was once sent the block that follows its first `tokens`, and we take it for evicted.
  bool evicted_after(const BlockChain& prompt, std::uint32_t tokens, const Worker& worker) const;

  [[nodiscard]] Claim admit(const BlockChain& prompt, const Worker& worker);
  static void release(const Claim& claim, bool prefilled);
  Use use(const Worker& worker) const;

 private:
  std::vector<std::shared_ptr<PrefixCache>> caches_;  // By slot.
};

}  // namespace kvroute
