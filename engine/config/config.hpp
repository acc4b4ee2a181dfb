// Everything that an operator can set. docs/configuration.md describes each key.
#pragma once

#include "base/json.hpp"
#include "base/log.hpp"
#include "engine/config/network.hpp"
#include "engine/plugin_host/choice.hpp"
#include "engine/request/request.hpp"
#include "engine/request/settings.hpp"
#include "engine/tenancy/model_names.hpp"
#include "engine/tenancy/tenant_table.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxThreads = 256;

struct ControlConfig {
  Url listen{"127.0.0.1", 7002};
  std::optional<std::string> token;
  std::vector<Network> allow_from;
  std::vector<std::string> hosts;  // Names that it may be called by, beside localhost and addresses.
  bool listen_given = false;
  bool debug_on_data_port = false;
};

// What the operator knows of a node that registers itself.
struct Attachment {
  CapabilitiesPtr capabilities;  // Used if it sends none.
  std::string api_key;
  std::string pool;
  std::uint16_t control_port = 0;  // 0 to go by what it says.
  Role role = Role::both;
  KvTransfer transfer;
  TenantNames tenants;  // Of a KDN.
};

struct KubernetesConfig {
  Url api;
  std::string name_space;
  std::string service, inference_pool;    // One of the two.
  std::vector<std::string> ports = {""};  // Names or numbers. An empty one stands for the only one that there is.
  std::string token_file, ca_file;
  bool workers_use_tls = false;
  std::string role_label;  // The label of a pod that names its role; empty if pods are not read.
  bool operator==(const KubernetesConfig&) const = default;
};

// Where a pool's workers are listed. One of the two, or neither.
struct DiscoveryConfig {
  std::optional<Url> dns;
  Duration interval = std::chrono::seconds(5);  // Between look-ups of that name.
  std::optional<KubernetesConfig> kubernetes;
  bool operator==(const DiscoveryConfig&) const = default;
};

struct PoolConfig {
  PoolSpec spec;
  bool has_own_strategy = false;
  WorkerSpec worker_defaults;  // With the pool's name and labels.
  DiscoveryConfig discovery;
};

struct RegistryConfig {
  Duration ttl = std::chrono::seconds(30);
  std::optional<Duration> proxy_ttl, kdn_ttl;  // `ttl` unless given.
  std::optional<Duration> heartbeat;           // The interval that Proxies and KDNs are told to keep.
  std::string state_file;
  bool forward_client_keys = false;
  std::map<std::string, Attachment> nodes;  // By id.
  Duration keep_expired = std::chrono::hours(24);
  std::size_t max_expired = 1024;
};

struct ProxyConfig {
  bool keep_history = true;
  std::string runtime_profile = "legacy";
  double trace_sample_rate = 0;
};

struct EmbeddingsConfig {
  Url url;
  std::string model;
  std::string api_key;
  std::size_t max_bytes = 2000;  // Of the question. Most embedders take 512 tokens, and some refuse more.
};

struct KnowledgeConfig {
  Duration refresh = std::chrono::seconds(30);
  Duration timeout = std::chrono::seconds(5);
  std::optional<Duration> inject_timeout;  // `timeout` unless given.
  std::size_t page_size = 10'000;
  std::size_t max_items = 10'000'000;
  std::size_t cache_bytes = 256 << 20;
  bool missing_is_error = false;
  std::optional<EmbeddingsConfig> embeddings;
  std::size_t top_k = 1;
  double min_score = 0.25;
  double min_ratio = 0.75;
  std::optional<std::size_t> search_breadth;
};

struct Timeouts {
  Duration connect = std::chrono::seconds(2);
  Duration first_byte = std::chrono::seconds(120);
  Duration idle = std::chrono::seconds(300);
  Duration reply = std::chrono::seconds(1800);
  Duration drain = std::chrono::seconds(120);
  Duration pull = std::chrono::seconds(3);  // Beyond twice the prediction.
  Duration shutdown_delay{};
  Duration request = std::chrono::seconds(120);
  Duration keep_alive = std::chrono::seconds(75);  // Above the 60 s after which most balancers give up.
  Duration send = std::chrono::seconds(300);
};

struct Limits {
  std::size_t max_body_bytes = 64 << 20;
  std::size_t max_buffered_bytes = 1 << 30;
  std::size_t max_connections = 20'000;
};

struct ProbeConfig {
  Duration interval = std::chrono::seconds(2);
  Duration timeout = std::chrono::seconds(5);
  std::string path = "/health";
  bool scrape_metrics = true;
};

struct RetryConfig {
  std::size_t max_attempts = 4;
  double budget = 0.2;  // Retries for each request.
  double min_per_s = 10;
};

struct ResumeConfig {
  ResumeScope scope = ResumeScope::known_engines;
  std::size_t max_bytes = 512 << 20;  // Of all that is kept of the streams that can be resumed.
  std::size_t max_resumes = 3;        // Of one stream.
  bool passes_aborts = false;         // To the client, as the engine has worded them.
};

struct HeaderNames {
  // The first that a request has names its session.
  std::vector<std::string> session = {"x-session-id", "x-claude-code-session-id", "session_id", "session-id",
                                      "x-session-affinity"};
  std::string tenant = "x-tenant-id";
  std::string priority = "x-priority";
};

struct TlsConfig {
  std::string cert_file, key_file;  // Of the data port.
  std::string ca_file;              // For the servers that we call; empty for the system's.
};

struct PickerConfig {
  Url listen;
  std::vector<Network> allow_from;
  TlsConfig tls;  // With a ca_file, callers need a certificate.
};

struct ClusterConfig {
  bool given = false;
  std::vector<Url> etcd;
  std::string prefix = "/kvroute";
  std::string username, password;
  TlsConfig tls;                 // Towards etcd.
  std::vector<Url> peers;        // Control ports. A name stands for all its addresses.
  std::optional<Url> advertise;  // This router's, as the others can reach it.
};

struct LogConfig {
  log::Level level = log::Level::info;
  bool json = false;
  bool access = false;
};

struct TracingConfig {
  std::optional<Url> otlp;  // Without /v1/traces.
  double sample = 1;        // Of the requests whose callers have not decided.
  std::string service_name = "kvroute";
  std::string api_key;
};

struct PluginConfig {
  Duration watchdog = std::chrono::seconds(5);
  Duration slow = RouterSettings().slow_decision;
  std::size_t shortlist_above = RouterSettings().shortlist_above;
};

// Where the keys of one tenant, or those under `auth`, come from.
struct KeySource {
  std::string tenant;
  std::string variable, file;    // Empty if there is none.
  bool is_file_watched = false;  // A pipe can be read only once.
  std::vector<ClientKey> variable_keys, file_keys;

  std::vector<ClientKey> keys() const {
    std::vector<ClientKey> all = file_keys;
    all.insert(all.end(), variable_keys.begin(), variable_keys.end());
    return all;
  }
  bool operator==(const KeySource&) const = default;
};

struct Config {
  std::string source;  // The file, for messages; empty if there is none.
  Url listen{"127.0.0.1", 7001};
  ControlConfig control;
  std::optional<PickerConfig> picker;
  std::size_t threads = 2;
  StrategyChoice strategy;
  std::optional<ShadowSpec> shadow;  // Of the pools that have none of their own.
  std::vector<std::string> plugin_dirs;
  PluginConfig plugins;
  std::vector<PoolConfig> pools = std::vector<PoolConfig>(1);
  std::vector<WorkerSpec> workers;
  std::vector<KdnSpec> kdns;
  GatePolicy gate;
  RegistryConfig registry;
  ProxyConfig proxies;
  KnowledgeConfig knowledge;
  QueueSettings queue;
  Duration keep_alive_interval = std::chrono::seconds(15);  // Of a stream that is silent.
  SheddingSettings shedding;
  ResumeConfig resume;
  TenantSettings tenant_limits;
  TenantTable tenants;
  std::vector<KeySource> key_sources;
  bool states_auth = false;  // The file has that section, if only to say that anyone may call.
  ModelNames models;
  std::vector<std::string> cors_origins;  // Globs, in lower case. Without any, CORS is left to the workers.
  bool include_usage = false;
  std::optional<double> bytes_per_token;
  std::uint32_t block_bytes = 256;
  std::size_t max_event_blocks = 1 << 24;  // Of all workers' caches together.
  HeaderNames headers;
  std::vector<std::string> routes;  // Beside the built-in ones. One that ends in /* stands for all below it.
  ProbeConfig probes;
  HealthPolicy health;
  RetryConfig retries;
  Timeouts timeouts;
  Limits limits;
  TlsConfig tls;
  ClusterConfig cluster;
  LogConfig log;
  TracingConfig tracing;
  std::size_t history_size = 1024;  // In requests.

  std::string record_file;
  std::vector<std::string> recorded_headers;
  bool watch = false;

  bool is_blank = true;  // The file has no keys, or there is none.
  // What the file says for each key that only a restart can change, as JSON.
  std::map<std::string_view, std::string> fixed_keys;
  // Problems with this machine's environment, not with the file. They stop `serve`, and not `config check`.
  std::vector<std::string> unset_variables;
  std::vector<std::string> warnings;

  // The pool of a worker that names `pool`: the first with workers of its own, if no such pool has that name.
  const PoolConfig& pool_for(std::string_view pool) const;
  // Without the seed, the log, the stopwatch and the monitor.
  RouterSettings router_settings() const;
};

using Environment = std::map<std::string, std::string, std::less<>>;
Environment process_environment();

// Both throw InputError with the file, the key and the fix. Relative paths count from the file's folder.
Config read_config(const std::string& path, const Environment& environment);
Config config_from(const Json& document, const std::string& path, const Environment& environment);

// As a config states them, to three digits.
Json profile_of(const CostModel& costs);
Json profile_of(const WorkerSpec& worker, bool with_hardware);
// Gives `worker` the profile in this file. Throws InputError.
void read_profile_file(const std::string& path, WorkerSpec& worker);

// The workers that a server stands for: itself, or ID@RANK for each of its data-parallel ranks.
std::vector<WorkerSpec> ranks_of(const WorkerSpec& server);
// A label, or a registration's `meta`, may be meant for something else. So a role counts only beside a connector, and
// what is not understood is no error.
void take_role_label(std::string_view value, WorkerSpec& worker);
void take_transfer_meta(const Json& meta, WorkerSpec& worker);
// A worker as the config would list it, sent by a caller of the API. It can name no file and no variable. Throws
// InputError.
WorkerSpec worker_from(const Json& entry, const Config& config);

}  // namespace kvroute
