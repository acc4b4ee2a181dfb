#pragma once

#include "engine/dispatch/counters.hpp"
#include "engine/telemetry/snapshot.hpp"
#include "engine/tenancy/accounts.hpp"

namespace kvroute {

// Prometheus's text format. No label holds anything that a client sent, so the series are bounded by the fleet and the
// config.
std::string metrics_text(const Snapshot& snapshot, const Counters& counters, const Accounts& accounts);

}  // namespace kvroute
