// One simulated run.
#pragma once

#include "bench/sim/cluster.hpp"
#include "engine/plugin_host/catalog.hpp"

namespace kvroute::bench {

// Through the real routing core and a real plugin. Throws InputError if the strategy cannot be loaded.
// Without a `strategy`, the setting's config says which each pool runs.
Summary run_strategy(const Workload& workload, const Setting& setting, const Catalog& catalog,
                     const std::optional<StrategyChoice>& strategy, std::uint64_t seed);

// With one cache and one queue for all workers, which no router can have. For an open loop.
Summary run_pooled(const Workload& workload, const Setting& setting, Cluster::Caches caches);

}  // namespace kvroute::bench
