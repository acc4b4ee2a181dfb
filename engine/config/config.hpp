// Everything that an operator can set. docs/configuration.md describes each key.
#pragma once

#include "engine/base/log.hpp"
#include "engine/config/network.hpp"
#include "engine/plugin_host/choice.hpp"
#include "engine/routing/router.hpp"
#include "fingerprint/json.hpp"
#include "registry/nodes.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxThreads = 256;

struct ControlConfig {
  Url listen{"127.0.0.1", 7002};
  std::optional<std::string> token;
  std::vector<Network> allow_from;
  bool listen_given = false;
  bool debug_on_data_port = false;
};

// What the operator knows of a node that registers itself.
struct Attachment {
  CapabilitiesPtr capabilities;  // Used if it sends none.
  std::string api_key;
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
};

struct Config {
  std::string source;  // The file, for messages; empty if there is none.
  Url listen{"127.0.0.1", 7001};
  ControlConfig control;
  std::size_t threads = 2;
  StrategyChoice strategy;
  std::vector<std::string> plugin_dirs;
  std::vector<WorkerSpec> workers;
  std::vector<KdnSpec> kdns;
  GatePolicy gate;
  RegistryConfig registry;
  ProxyConfig proxies;
  KnowledgeConfig knowledge;
  QueueSettings queue;
  bool scrape_metrics = true;
  bool include_usage = false;
  std::optional<double> bytes_per_token;
  std::uint32_t block_bytes = 256;
  std::string session_header = "x-session-id";
  Duration health_interval = std::chrono::seconds(2);
  Timeouts timeouts;
  std::size_t max_body_bytes = 64 << 20;
  log::Level log_level = log::Level::info;
  // Problems with this machine's environment, not with the file. They stop `serve`, and not `config check`.
  std::vector<std::string> unset_variables;
  std::vector<std::string> warnings;
};

using Environment = std::map<std::string, std::string, std::less<>>;
Environment process_environment();

// Both throw InputError with the file, the key and the fix. Relative paths count from the file's folder.
Config read_config(const std::string& path, const Environment& environment);
Config config_from(const Json& document, const std::string& path, const Environment& environment);

}  // namespace kvroute
