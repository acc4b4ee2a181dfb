// The groups of routes on the control port, but for CacheRoute's. What each is given must outlive the
// control loop's thread.
#pragma once

#include "engine/config/live_config.hpp"
#include "engine/control_plane/control_plane.hpp"
#include "engine/membership/orders.hpp"
#include "engine/membership/shared_registry.hpp"
#include "engine/peers/feed.hpp"
#include "engine/peers/peer_finder.hpp"
#include "engine/protocol/response_histories.hpp"
#include "engine/telemetry/monitor.hpp"
#include "engine/telemetry/request_history.hpp"

namespace kvroute {

// /healthz, /readyz, /metrics, GET /v1/workers, /v1/kdns, /v1/stats and /debug/strategy.
void add_status_routes(ControlPlane& plane, Dispatcher& dispatcher, const Counters& counters, const Monitor& monitor);
// /v1/requests, and each request below it.
void add_request_routes(ControlPlane& plane, const RequestHistory& history);
// /v1/usage and /v1/tenants.
void add_usage_routes(ControlPlane& plane, Accounts& accounts, const LiveConfig& config, Dispatcher& dispatcher);
// The routes under /v1/workers that add, drain and remove.
void add_worker_routes(ControlPlane& plane, Orders& orders, Membership& membership);
// The routes that give reasons: /v1/compatibility and /v1/explain.
void add_gate_routes(ControlPlane& plane, Dispatcher& dispatcher, const LiveConfig& config,
                     const ResponseHistories& histories);
// The dashboard's files, and /dashboard/state, which is for that page alone and may change with it.
void add_dashboard_routes(ControlPlane& plane, const Monitor& monitor, const RequestHistory& history);
// /v1/cluster and its feed. `shared` is null without etcd.
void add_cluster_routes(ControlPlane& plane, Feed& feed, const Peers& peers, const PeerFinder& finder,
                        const SharedRegistry* shared);

// Changes a running router.
class Reconfigurer {
 public:
  struct Result {
    std::string error;                       // If not empty, nothing but keys has changed.
    std::vector<std::string> needs_restart;  // Keys that differ, and stay as they were.
  };

  virtual ~Reconfigurer() = default;
  virtual io::Task<Result> reload() = 0;
  virtual io::Task<Result> swap(std::string pool, StrategyChoice choice) = 0;
};

// /v1/strategy, /v1/pools and /admin/reload.
void add_strategy_routes(ControlPlane& plane, Dispatcher& dispatcher, Reconfigurer& reconfigurer);
// In milliseconds; null if there are none.
Json describe_times(const Histogram& times);
// An entry of /v1/pools.
Json describe_pool(const PoolState& pool);

}  // namespace kvroute
