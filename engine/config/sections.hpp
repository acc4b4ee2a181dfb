// What the readers of a config's sections share.
#pragma once

#include "engine/config/config.hpp"
#include "engine/config/setting.hpp"

namespace kvroute {

struct ConfigReader {
  const std::string& path;
  const Environment& environment;
  Config config;

  std::string beside_file(const std::string& relative) const;
  // The value of the environment variable that `variable` names.
  std::string secret(const Setting& variable);
  // The path that `setting` names, if it names one.
  void file(const Setting& setting, std::string& out) const;
};

void read_strategy(const Setting& setting, StrategyChoice& choice);
void read_shadow(const Setting& setting, std::optional<ShadowSpec>& shadow);
// Takes from the pool's own strategy what a shadow leaves out, as a swap to it would.
ShadowSpec completed(ShadowSpec shadow, const StrategyChoice& serving);
// Puts the filters of `wider` ahead of the stages of `choice`, unless that restates them or states an empty list.
void inherit_filters(const StrategyChoice& wider, StrategyChoice& choice);
// Before the workers, which take their defaults from them.
void read_pools(const Setting& setting, ConfigReader& reader);
void read_tls(const Setting& setting, const ConfigReader& reader, TlsConfig& tls);
// The sections about clients and their requests: tls, cors, headers, routes, retries, timeouts and limits.
void read_traffic(Setting::Keys& keys, ConfigReader& reader);
// The sections about who may ask for what: auth, tenants and models.
void read_tenancy(Setting::Keys& keys, ConfigReader& reader);
void read_tenant_names(const Setting& setting, TenantNames& names);
// Both throw InputError for a name that matches no tenant. `path` is that of the stages' list.
void check_tenant_names(const Config& config);
void check_tenants_of_stages(const StrategyChoice& choice, const std::string& path, const Config& config);
// Last of all, since it warns of the other settings that have no effect on a gateway's requests.
void read_picker(const Setting& setting, const Json& document, ConfigReader& reader);
void read_cluster(const Setting& setting, ConfigReader& reader);
void read_discovery(const Setting& setting, ConfigReader& reader, DiscoveryConfig& discovery);
// The name of a pool that has workers of its own.
void read_pool_name(const Setting& setting, const Config& config, std::string& name);
// What a worker and a pool's worker_defaults both may say. A key that is absent leaves `worker` as it is.
void read_worker_traits(Setting::Keys& keys, ConfigReader& reader, WorkerSpec& worker);
void read_transfer_traits(Setting::Keys& keys, Role& role, KvTransfer& transfer);
// What `kvroute-bench calibrate` prints: costs, and the sizes of the cache and of a batch.
void read_profile(const Setting& setting, WorkerSpec& worker);
void read_workers(const Setting& setting, ConfigReader& reader);
void read_kdns(const Setting& setting, ConfigReader& reader);
void read_attachments(const Setting& setting, ConfigReader& reader);
void read_network(const Setting& setting, std::vector<Network>& networks);
void read_log_level(const Setting& setting, log::Level& level);

// Passes `text` to `read` as a setting called `name`, unless it is blank.
void apply_text(std::string_view name, std::string_view text, const std::function<void(const Setting&)>& read);

// Trimmed; empty if it is not set.
std::string_view variable(const Environment& environment, std::string_view name);

// The id of a node that was given none.
inline std::string default_id(const Url& url) { return url.authority() + url.path; }

}  // namespace kvroute
