#pragma once

#include "engine/config/live_config.hpp"
#include "engine/control_plane/control_plane.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/protocol/response_histories.hpp"

namespace kvroute {

// The routes that give reasons: /v1/compatibility and /v1/explain.
void add_gate_routes(ControlPlane& plane, Dispatcher& router, const LiveConfig& config,
                     const ResponseHistories& histories);

}  // namespace kvroute
