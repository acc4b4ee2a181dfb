#pragma once

#include "engine/cacheroute/environment.hpp"

namespace kvroute {

// The flags of `kvroute serve`, as typed. Empty where not given.
struct Flags {
  std::string config;
  std::vector<std::string> workers;
  std::string strategy;
  bool cacheroute = false;
  std::vector<std::string> plugin_dirs;
  std::string listen;
  std::string control;
  std::string threads;
  std::string log_level;
  std::string log_format;
  bool access_log = false;
  bool watch = false;
  std::string record;
  std::vector<std::string> allow_from;
  std::vector<CacheRouteFlag> cacheroute_parameters = cacheroute_flags();
};

// Empty if there is none.
std::string config_path(const Flags& flags, const Environment& environment);

// The file, then the environment over it, then the flags over both. Throws InputError.
Config resolve_config(const Flags& flags, const Environment& environment);

}  // namespace kvroute
