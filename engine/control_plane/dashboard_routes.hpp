#pragma once

#include "engine/control_plane/control_plane.hpp"
#include "engine/dispatch/dispatcher.hpp"

namespace kvroute {

// The dashboard's files, and /dashboard/state, which is for that page alone and may change with it.
void add_dashboard_routes(ControlPlane& plane, Dispatcher& router);

}  // namespace kvroute
