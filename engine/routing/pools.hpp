#pragma once

#include <bitset>

#include "engine/routing/pool.hpp"

namespace kvroute {

// A pool as it is to be.
struct PoolChange {
  PoolSpec spec;
  std::shared_ptr<Strategy> strategy;  // Null to keep the instance of the pool that has this name now.
  std::shared_ptr<Strategy> shadow;    // Likewise, if `spec` has a shadow.
};

// The router's pools, of which there is at least one, and the choice among them.
class Pools {
 public:
  explicit Pools(const RouterSettings& settings) : settings_(settings) {}

  // Pools that stay keep their stats, and what has been learned of their workers.
  void set(std::vector<PoolChange> changes, Registry& registry);
  // Tells the new instance of every node.
  void swap_strategy(Pool& pool, std::shared_ptr<Strategy> strategy, const Registry& registry);

  // Of every pool and shadow.
  template <class Visit>
  void for_each_strategy(Visit visit) const {
    for (const std::unique_ptr<Pool>& pool : pools_) {
      visit(*pool->strategy());
      if (pool->shadow) visit(*pool->shadow->strategy());
    }
  }

  const std::vector<std::unique_ptr<Pool>>& all() const { return pools_; }
  // Null if there is none.
  Pool* find(std::string_view name) const;
  const Pool& of(const Worker& worker) const;
  // For Worker::pool.
  std::uint32_t number_for(const WorkerSpec& worker) const;

  // Picks by weight among the pools whose workers are `present`, the same for all of a conversation.
  Pool& choose(const Request& request, std::bitset<kMaxPools> present) const;
  // The same for the pools that have some of `workers`. It leaves only that pool's.
  Pool& choose(const Request& request, std::vector<Worker*>& workers) const;

  // An instance that has been replaced lives until its last request is done. Then it waits here, so that its owner
  // can destroy it where no request waits for that.
  void release(std::shared_ptr<Strategy> strategy);
  bool has_retired() const { return !retired_.empty(); }
  std::vector<std::shared_ptr<Strategy>> take_retired() { return std::exchange(retired_, {}); }

 private:
  void install(Pool& pool, std::shared_ptr<Strategy> strategy, const Registry& registry);
  // Gives the pool the shadow that its spec has, or none.
  void set_shadow(Pool& pool, std::shared_ptr<Strategy> strategy, const Registry& registry);

  const RouterSettings& settings_;
  std::vector<std::unique_ptr<Pool>> pools_;
  std::vector<std::shared_ptr<Strategy>> retired_;
};

}  // namespace kvroute
