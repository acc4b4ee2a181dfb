// The environment variables and flags of CacheRoute's Scheduler.
#pragma once

#include "engine/config/config.hpp"

namespace kvroute {

struct CacheRouteFlag {
  const char* name;
  const char* parameter;
  std::string value;
};

// With no values.
std::vector<CacheRouteFlag> cacheroute_flags();

// Applies all but the strategy and its parameters, and leaves one warning for the SCHEDULER_ names that mean nothing
// here.
void apply_cacheroute_environment(const Environment& environment, Config& config);
// Those parameters, if the strategy is cacheroute. Throws InputError if it is not and a flag sets one.
void apply_cacheroute_parameters(const Environment& environment, const std::vector<CacheRouteFlag>& flags,
                                 Config& config);

}  // namespace kvroute
