#pragma once

#include "engine/config/config.hpp"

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
};

// The file, then the environment over it, then the flags over both. Throws InputError.
Config resolve_config(const Flags& flags, const Environment& environment);

}  // namespace kvroute
