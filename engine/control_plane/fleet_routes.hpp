#pragma once

#include "engine/config/live_config.hpp"
#include "engine/control_plane/control_plane.hpp"
#include "engine/fleet/fleet.hpp"

namespace kvroute {

// The routes under /v1/workers that add, drain and remove.
void add_fleet_routes(ControlPlane& plane, Fleet& fleet, const LiveConfig& config);

}  // namespace kvroute
