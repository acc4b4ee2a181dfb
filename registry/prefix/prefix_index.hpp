#pragma once

#include "registry/nodes/nodes.hpp"
#include "registry/prefix/prefix_cache.hpp"
#include "registry/prefix/recent_holders.hpp"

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

  // What a worker has of a prompt.
  struct Hit {
    std::uint32_t tokens = 0;   // In whole blocks. An engine always computes the last token, so never all of a prompt.
    std::uint32_t sharers = 0;  // Its requests in flight that begin with those tokens.
    bool confirmed = false;    // It is known to have computed them. It may miss a prefix that is still being prefilled.
    std::uint32_t blocks = 0;  // Ours that match.
  };

  Hit hit(const BlockChain& prompt, const Worker& worker) const;
  // Makes a later hit() quicker.
  void prefetch(const BlockChain& prompt, const Worker& worker) const {
    if (!prompt.blocks.empty()) caches_[worker.handle.slot]->prefetch(prompt.blocks.front());
  }
  // Whether the worker was once sent the block that follows a hit, and we take it for evicted.
  bool evicted_after(const BlockChain& prompt, const Hit& hit, const Worker& worker) const;
  // See PrefixCache::depth.
  std::uint64_t depth(const BlockChain& prompt, const Worker& worker) const {
    return caches_[worker.handle.slot]->depth(prompt.blocks);
  }

  [[nodiscard]] Claim admit(const BlockChain& prompt, const Worker& worker);
  static void release(const Claim& claim, bool prefilled, PrefixCache::LastUse use);
  // See PrefixCache::victims.
  std::uint64_t victims(std::uint64_t tokens, const Worker& worker, std::vector<PrefixCache::Victim>& out) const {
    return caches_[worker.handle.slot]->victims(tokens, worker.cache_tokens(), out);
  }
  Use use(const Worker& worker) const {
    const PrefixCache& cache = *caches_[worker.handle.slot];
    return {cache.active_blocks(), cache.active_tokens(), cache.cached_tokens()};
  }
  RecentHolders& recent_holders() { return recent_holders_; }

  // For a router that has just started, from one that has been running.
  std::vector<Stretch> contents(const Worker& worker) const { return caches_[worker.handle.slot]->contents(); }
  void add_oldest(const Stretch& stretch, const Worker& worker);

 private:
  std::vector<std::shared_ptr<PrefixCache>> caches_;  // By slot.
  RecentHolders recent_holders_;
};

}  // namespace kvroute
