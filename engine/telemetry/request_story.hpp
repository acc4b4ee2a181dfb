// Tells in sentences where a request's time went, and why it went to its worker.
#pragma once

#include "engine/telemetry/request_summary.hpp"

namespace kvroute {

// What has made it slow or made it fail, the largest first.
std::vector<std::string> reasons_of(const RequestSummary& request);
// Empty if it was given to no worker.
std::string placement_of(const RequestSummary& request);

}  // namespace kvroute
