#pragma once

#include "engine/control_plane/control_plane.hpp"
#include "engine/dispatch/counters.hpp"
#include "engine/dispatch/dispatcher.hpp"

namespace kvroute {

// The read-only routes: /healthz, /readyz, /v1/workers, /v1/kdns, /v1/stats and /debug/strategy.
void add_status_routes(ControlPlane& plane, Dispatcher& router, const Counters& counters);

}  // namespace kvroute
