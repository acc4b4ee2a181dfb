#pragma once

#include "engine/control_plane/control_plane.hpp"
#include "engine/runtime/shared_router.hpp"

namespace kvroute {

// The dashboard's files, and /dashboard/state, which is for that page alone and may change with it.
void add_dashboard_routes(ControlPlane& plane, SharedRouter& router);

}  // namespace kvroute
