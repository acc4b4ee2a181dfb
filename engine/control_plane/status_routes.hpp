#pragma once

#include "engine/control_plane/control_plane.hpp"
#include "engine/runtime/counters.hpp"
#include "engine/runtime/shared_router.hpp"

namespace kvroute {

// The read-only routes: /healthz, /readyz, /v1/workers, /v1/kdns, /v1/stats and /debug/strategy.
void add_status_routes(ControlPlane& plane, SharedRouter& router, const Counters& counters);

}  // namespace kvroute
