#pragma once

#include "registry/events/cache_mirror.hpp"
#include "registry/nodes/nodes.hpp"
#include "registry/prefix/block_chain.hpp"
#include "registry/prefix/prefix_cache.hpp"
#include "registry/prefix/recent_holders.hpp"

namespace kvroute {

// Answers one question: how many of this prompt's tokens does each worker probably hold? It knows what each was sent,
// and corrects that by the worker's events where there are any.
class PrefixIndex {
 public:
  // A request's claim on its blocks. It outlives a reset of its worker harmlessly.
  struct Claim {
    std::weak_ptr<PrefixCache> cache;
    PrefixCache::Hold hold;
    std::weak_ptr<CacheMirror> mirror;  // Empty if the worker has no events, and so wants no attempt id.
    std::shared_ptr<BlockLink> link;
    std::uint64_t attempt_id = 0;
    double blocks = 0;  // The prompt's length in ours.
  };
  struct Use {
    std::uint32_t active_blocks;
    std::uint64_t active_tokens, cached_tokens;
  };

  // The worker starts empty: it is new, has restarted or runs something else now.
  void reset(const Worker& worker);
  void forget(const Worker& worker);
  // Takes what the worker's events say. Its cache size follows them too.
  void follow(Worker& worker, const FeedStatus& status, std::span<const TreeChange> changes, Time now);

  // What a worker has of a prompt.
  struct Hit {
    std::uint32_t tokens = 0;   // In whole blocks. An engine always computes the last token, so never all of a prompt.
    std::uint32_t sharers = 0;  // Its requests in flight that begin with those tokens.
    bool confirmed = false;    // It is known to have computed them. It may miss a prefix that is still being prefilled.
    std::uint32_t blocks = 0;  // Ours that match.
    bool is_exact = false;     // The worker's events say so.
    Offloaded offloaded;
    const TokenPositions::Position* position = nullptr;  // Of the prompt's, the one at which it ends, its reply apart.
  };

  Hit hit(const BlockChain& prompt, const Worker& worker) const;
  // Whether the worker's events say what becomes of our prompts.
  bool is_exact(const Worker& worker) const {
    return worker.feed.state == FeedStatus::State::live && mirrors_[worker.handle.slot]->is_exact();
  }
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

  [[nodiscard]] Claim insert(const BlockChain& prompt, const Worker& worker, std::uint64_t attempt_id, Time now);
  // `prefilled` is nothing if the worker has not computed the prompt.
  static void release(const Claim& claim, std::optional<BlockLink::Counts> prefilled, PrefixCache::LastUse use);
  // See PrefixCache::victims. Of those and the `loaded` ones, it returns how many the requests in flight leave no room
  // for on the GPU.
  std::uint64_t victims(std::uint64_t tokens, std::uint64_t loaded, const Worker& worker,
                        std::vector<PrefixCache::Victim>& out) const;
  Use use(const Worker& worker) const {
    const PrefixCache& cache = *caches_[worker.handle.slot];
    return {cache.active_blocks(), cache.active_tokens(), cache.cached_tokens()};
  }
  RecentHolders& recent_holders() { return recent_holders_; }
  TokenPositions& positions() { return positions_; }
  const TokenPositions& positions() const { return positions_; }

  // For a router that has just started, from one that has been running.
  std::vector<Stretch> contents(const Worker& worker) const { return caches_[worker.handle.slot]->contents(); }
  void add_oldest(const Stretch& stretch, const Worker& worker);

 private:
  void follow_checkpoints(Hit& hit, const BlockChain& prompt, const Worker& worker) const;
  void guess_tier(Hit& hit, const BlockChain& prompt, const Worker& worker) const;
  void correct(Hit& hit, const BlockChain& prompt, const PrefixCache::Match& match, const Worker& worker) const;
  // Evicts what the worker probably has.
  PrefixCache::Pruned fit(const Worker& worker);

  std::vector<std::shared_ptr<PrefixCache>> caches_;   // By slot, as is the next.
  std::vector<std::shared_ptr<CacheMirror>> mirrors_;  // Null for a worker with no events.
  TokenPositions positions_;
  RecentHolders recent_holders_;
};

}  // namespace kvroute
