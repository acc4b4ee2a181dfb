// The commands of the kvroute program. Each returns its exit status, or throws.
#pragma once

#include "engine/config/overrides.hpp"

namespace kvroute {

int serve(const Flags& flags);
int check_config(const Flags& flags);
int list_plugins(const Flags& flags);

struct CapabilityFlags {
  std::string file, other_file;
  std::string probe_url, api_key_env;
  bool canonical = false;
  bool json = false;
};

int print_fingerprint(const CapabilityFlags& flags);
int print_compatibility(const CapabilityFlags& flags);

// Loads the config's strategy with its parameters, and drops it again. Throws InputError, naming the file.
void check_strategy(const Config& config);

}  // namespace kvroute
