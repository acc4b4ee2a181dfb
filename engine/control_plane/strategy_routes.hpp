#pragma once

#include "engine/control_plane/control_plane.hpp"
#include "engine/fleet/reloader.hpp"
#include "engine/telemetry/snapshot.hpp"

namespace kvroute {

// /v1/strategy, /v1/pools and /admin/reload.
void add_strategy_routes(ControlPlane& plane, Dispatcher& router, Reloader& reloader);

// An entry of /v1/pools.
Json describe_pool(const PoolState& pool);

}  // namespace kvroute
