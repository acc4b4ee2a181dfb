#pragma once

#include "engine/pipeline/flow.hpp"

namespace kvroute {

// Runs a proxied leg: a CacheRoute Proxy gets the request in an envelope, and fetches the knowledge itself.
Flow proxy_flow;

}  // namespace kvroute
