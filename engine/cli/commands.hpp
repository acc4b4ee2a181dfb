// The commands of the kvroute program. Each returns its exit status, or throws.
#pragma once

#include "engine/app/overrides.hpp"

namespace kvroute {

int serve(const Flags& flags);
int check_config(const Flags& flags);
int list_plugins(const Flags& flags);
// Replaces this process with the demo.
int run_demo(bool once);

struct PluginFlags {
  std::string path;
  std::string language = "cpp";
  std::string kind = "strategy";
  std::string from;
  std::string config = "{}";
  double timeout_s = 5;
};

int new_plugin(const PluginFlags& flags);
int check_plugin(const PluginFlags& flags);

struct WorkerFlags {
  std::string control, token_env;
  std::string id, url, pool;
  bool json = false;
  bool wait = false;
  double patience_s = 600;
};

int list_workers(const WorkerFlags& flags);
int add_worker(const WorkerFlags& flags);
int drain_worker(const WorkerFlags& flags);
int undrain_worker(const WorkerFlags& flags);
int remove_worker(const WorkerFlags& flags);
// Registers with a router the Proxies and KDNs of the CacheRoute Scheduler at `url`.
int adopt(const WorkerFlags& flags);

struct ConnectFlags {
  std::string client, url, model, key_env;
};

// Prints a coding agent's settings for a running router.
int print_connection(const ConnectFlags& flags);

struct KeyFlags {
  std::string name, expires, file;
};

int new_key(const KeyFlags& flags);

struct CapabilityFlags {
  std::string file, other_file;
  std::string probe_url, api_key_env;
  bool canonical = false;
  bool no_weights = false;
  std::optional<double> tolerance;
  bool json = false;
};

int print_fingerprint(const CapabilityFlags& flags);
int print_compatibility(const CapabilityFlags& flags);

// Loads each pool's strategy with its parameters, and the certificates, and drops them again. Throws InputError, naming
// the file.
void check_loadable(const Config& config);

}  // namespace kvroute
