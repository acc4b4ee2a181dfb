#pragma once

#include "engine/telemetry/monitor.hpp"

namespace kvroute {

// Prometheus's text format. No label holds anything that a client sent, so the series are bounded by the fleet and the
// config.
std::string metrics_text(const Overview& overview);

}  // namespace kvroute
