#include "engine/config/config.hpp"

#include <unistd.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "engine/config/document.hpp"
#include "engine/config/live_config.hpp"
#include "engine/config/sections.hpp"
#include "fingerprint/compare.hpp"

namespace kvroute {
namespace {

using Keys = Setting::Keys;

void read_embeddings(const Setting& setting, ConfigReader& reader) {
  if (!setting.given()) return;
  EmbeddingsConfig& embeddings = reader.config.knowledge.embeddings.emplace();
  setting.object([&](Keys& keys) {
    keys["url"].url(embeddings.url);
    keys["model"].text(embeddings.model);
    embeddings.api_key = reader.secret(keys["api_key_env"]);
    keys["max_bytes"].integer(embeddings.max_bytes, 1, 1 << 20);
  });
  if (embeddings.url.host.empty()) setting.fail(R"(has no url; add one, such as "url": "http://127.0.0.1:8100")");
}

void read_knowledge(const Setting& setting, ConfigReader& reader) {
  KnowledgeConfig& knowledge = reader.config.knowledge;
  setting.object([&](Keys& keys) {
    read_embeddings(keys["embeddings"], reader);
    keys["top_k"].integer(knowledge.top_k, 1, 256);
    keys["min_score"].number(knowledge.min_score, -1, 1);
    keys["min_ratio"].number(knowledge.min_ratio, 0, 1);
    if (keys["search_breadth"].given()) keys["search_breadth"].integer(knowledge.search_breadth.emplace(), 1, 100'000);
    keys["refresh_s"].seconds(knowledge.refresh);
    keys["timeout_s"].seconds(knowledge.timeout);
    if (keys["inject_timeout_s"].given()) keys["inject_timeout_s"].seconds(knowledge.inject_timeout.emplace());
    keys["page_size"].integer(knowledge.page_size, 1, 1'000'000);
    keys["max_items"].integer(knowledge.max_items, 1, 1'000'000'000);
    keys["cache_bytes"].integer(knowledge.cache_bytes, 0, 1ULL << 40U);
    keys["on_missing"].either(knowledge.missing_is_error, "error", "serve");
  });
}

void read_health(const Setting& setting, Config& config) {
  setting.object([&](Keys& keys) {
    keys["interval_s"].seconds(config.probes.interval);
    keys["timeout_s"].seconds(config.probes.timeout);
    keys["path"].route(config.probes.path);
    keys["eject_after"].integer(config.health.eject_after, 0, 1'000'000);
    keys["ejection_s"].seconds(config.health.ejection);
    keys["stall_s"].seconds(config.health.stall);
    keys["slow_start_s"].seconds_or_zero(config.health.slow_start);
  });
}

void read_control(const Setting& setting, ConfigReader& reader) {
  ControlConfig& control = reader.config.control;
  setting.object([&](Keys& keys) {
    keys["listen"].listen_address(control.listen);
    control.listen_given = keys["listen"].given();
    keys["debug_on_data_port"].flag(control.debug_on_data_port);
    if (keys["token_env"].given()) control.token = reader.secret(keys["token_env"]);
    for (const Setting& entry : keys["allow_from"].list()) read_network(entry, control.allow_from);
    keys["hosts"].texts(control.hosts);
  });
}

void read_ignored_path(const Setting& setting, std::string& path) {
  setting.text(path);
  path = ascii_lower(path);
  if (path == kModelPath || path == kWeightVersion ||
      std::ranges::any_of(kComparedPaths, [&](std::string_view compared) { return covers(path, compared); }))
    return;
  setting.fail("is not a compared path; " + suggest(path, {kComparedPaths.begin(), kComparedPaths.end()}));
}

void read_gate(const Setting& setting, GatePolicy& gate) {
  setting.object([&](Keys& keys) {
    keys["on_unknown"].either(gate.deny_unknown, "deny", "allow");
    for (const Setting& entry : keys["ignore"].list()) read_ignored_path(entry, gate.ignore.emplace_back());
    keys["measure_weights"].flag(gate.measures_weights);
    if (keys["weights_tolerance"].given()) keys["weights_tolerance"].number(gate.weights_tolerance.emplace(), 0, 100);
  });
}

void read_registry(const Setting& setting, ConfigReader& reader) {
  RegistryConfig& registry = reader.config.registry;
  setting.object([&](Keys& keys) {
    keys["ttl_s"].seconds(registry.ttl);
    keys["state_file"].text(registry.state_file);
    if (!registry.state_file.empty()) registry.state_file = reader.beside_file(registry.state_file);
    keys["forward_client_keys"].flag(registry.forward_client_keys);
    read_attachments(keys["nodes"], reader);
    keys["keep_expired_s"].seconds(registry.keep_expired);
    keys["max_expired"].integer(registry.max_expired, 0, kMaxWorkers);
  });
}

void read_tracing(const Setting& setting, ConfigReader& reader) {
  constexpr std::string_view kRoute = "/v1/traces";
  TracingConfig& tracing = reader.config.tracing;
  setting.object([&](Keys& keys) {
    if (keys["otlp"].given()) keys["otlp"].url(tracing.otlp.emplace());
    keys["sample"].number(tracing.sample, 0, 1);
    keys["service_name"].text(tracing.service_name);
    tracing.api_key = reader.secret(keys["api_key_env"]);
  });
  if (tracing.otlp && tracing.otlp->path.ends_with(kRoute))
    tracing.otlp->path.resize(tracing.otlp->path.size() - kRoute.size());
}

void read_root(Keys& keys, const Json& document, ConfigReader& reader) {
  Config& config = reader.config;
  keys["listen"].listen_address(config.listen);
  read_control(keys["control"], reader);
  keys["threads"].integer(config.threads, 1, kMaxThreads);
  read_strategy(keys["strategy"], config.strategy);
  read_shadow(keys["shadow"], config.shadow);
  keys["plugin_dirs"].texts(config.plugin_dirs);
  for (std::string& folder : config.plugin_dirs) folder = reader.beside_file(folder);
  keys["plugins"].object([&](Keys& plugins) {
    plugins["watchdog_s"].seconds(config.plugins.watchdog);
    plugins["slow_s"].seconds(config.plugins.slow);
    plugins["shortlist_above"].integer(config.plugins.shortlist_above, 64, kMaxWorkers);
  });
  read_pools(keys["pools"], reader);
  read_workers(keys["workers"], reader);
  read_kdns(keys["kdns"], reader);
  read_gate(keys["gate"], config.gate);
  read_registry(keys["registry"], reader);
  keys["proxies"].object(
      [&](Keys& proxies) { proxies["history"].either(config.proxies.keep_history, "flatten", "drop"); });
  read_knowledge(keys["knowledge"], reader);
  keys["prefix"].object([&](Keys& prefix) {
    prefix["block_bytes"].integer(config.block_bytes, 16, 65536);
    prefix["max_event_blocks"].integer(config.max_event_blocks, 1024, 1U << 31U);
  });
  keys["queue"].object([&](Keys& queue) {
    queue["max_wait_s"].seconds(config.queue.max_wait);
    queue["max_length"].integer(config.queue.max_length, 0, 1'000'000);
  });
  keys["admission"].object([&](Keys& admission) {
    admission["max_wait_s"].seconds(config.queue.max_wait_for_room);
    admission["keep_alive_s"].seconds(config.keep_alive_interval);
  });
  keys["shedding"].object([&](Keys& shedding) {
    shedding["enabled"].flag(config.shedding.enabled);
    if (const Setting goal = shedding["wait_s"]; goal.given()) goal.seconds(config.shedding.wait.emplace());
    if (const Setting goal = shedding["token_s"]; goal.given()) goal.seconds(config.shedding.token.emplace());
  });
  keys["estimates"].object([&](Keys& estimates) {
    estimates["scrape_metrics"].flag(config.probes.scrape_metrics);
    estimates["include_usage"].flag(config.include_usage);
    if (estimates["bytes_per_token"].given())
      estimates["bytes_per_token"].number(config.bytes_per_token.emplace(), 0.5, 16);
  });
  read_health(keys["health"], config);
  read_traffic(keys, reader);
  read_tenancy(keys, reader);
  read_cluster(keys["cluster"], reader);
  read_tracing(keys["tracing"], reader);
  keys["history"].object([&](Keys& history) { history["max_requests"].integer(config.history_size, 0, 100'000); });
  keys["log"].object([&](Keys& log) {
    read_log_level(log["level"], config.log.level);
    log["format"].either(config.log.json, "json", "text");
    log["access"].flag(config.log.access);
  });
  read_picker(keys["picker"], document, reader);
}

}  // namespace

std::string ConfigReader::beside_file(const std::string& relative) const {
  return (std::filesystem::path(path).parent_path() / relative).lexically_normal();
}

void ConfigReader::file(const Setting& setting, std::string& out) const {
  if (!setting.given()) return;
  setting.text(out);
  out = beside_file(out);
}

const PoolConfig& Config::pool_for(std::string_view pool) const {
  const auto has_workers = [](const PoolConfig& each) { return each.spec.workers_of.empty(); };
  const auto named =
      std::ranges::find_if(pools, [&](const PoolConfig& p) { return has_workers(p) && p.spec.name == pool; });
  return named != pools.end() ? *named : *std::ranges::find_if(pools, has_workers);
}

RouterSettings Config::router_settings() const {
  RouterSettings settings{.gate = gate,
                          .queue = queue,
                          .shedding = shedding,
                          .bytes_per_token = bytes_per_token,
                          .shortlist_above = plugins.shortlist_above,
                          .health = health,
                          .tenants = tenant_limits,
                          .slow_decision = plugins.slow};
  settings.gate.resumes = resume.scope;
  for (const PoolConfig& pool : pools) {
    PoolSpec& spec = settings.pools.emplace_back(pool.spec);
    if (!pool.has_own_strategy) spec.strategy = strategy;
    if (!spec.shadow) spec.shadow = shadow;
    if (spec.shadow) spec.shadow = completed(*spec.shadow, spec.strategy);
  }
  return settings;
}

std::string ConfigReader::secret(const Setting& variable) {
  std::string name;
  variable.text(name);
  if (name.empty()) return "";
  // People paste the key itself here, so only what looks like a variable's name is echoed.
  if (name.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_") != std::string::npos) {
    variable.fail("must be the name of an environment variable that holds the key, not the key itself");
  }
  const auto found = environment.find(name);
  const std::string value(found == environment.end() ? "" : trim(found->second));
  if (std::ranges::any_of(name, [](char c) { return c >= 'a' && c <= 'z'; })) name = "that it names";
  if (value != printable(value, value.size()))
    variable.fail(fmt::format("the variable {} holds a control character", name));
  if (value.empty()) {
    config.unset_variables.push_back(
        fmt::format("{}: {}: the environment variable {} is not set; export it", config.source, variable.path(), name));
  }
  return value;
}

void read_network(const Setting& setting, std::vector<Network>& networks) {
  std::string text;
  setting.text(text);
  const std::optional<Network> network = Network::parse(text);
  if (!network) setting.fail("must be an IP address, or a range such as 10.0.0.0/8");
  networks.push_back(*network);
}

void read_log_level(const Setting& setting, log::Level& level) {
  if (!setting.given()) return;
  std::string word;
  setting.text(word);
  word = ascii_lower(word);
  const std::vector<std::string> names = {"debug", "info", "warn", "error", "off"};
  const auto found = std::ranges::find(names, word == "warning" ? "warn" : word);
  if (found == names.end()) setting.fail("must be one of " + listed(names));
  level = static_cast<log::Level>(found - names.begin());
}

void apply_text(std::string_view name, std::string_view text, const std::function<void(const Setting&)>& read) {
  if (trim(text).empty()) return;
  const Json value = text;
  read(Setting(value, std::string(name)));
}

std::string_view variable(const Environment& environment, std::string_view name) {
  const auto found = environment.find(name);
  return found == environment.end() ? std::string_view() : trim(found->second);
}

Environment process_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

Config config_from(const Json& document, const std::string& path, const Environment& environment) {
  ConfigReader reader{path, environment};
  reader.config.source = file_label(path);
  reader.config.is_blank = document.is_null();
  reader.config.fixed_keys = fixed_keys_of(document);
  try {
    Setting(document, "").object([&](Keys& keys) { read_root(keys, document, reader); });
    check_tenant_names(reader.config);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file_label(path), error.what()));
  }
  return std::move(reader.config);
}

Config read_config(const std::string& path, const Environment& environment) {
  return config_from(read_document(path, RepeatedKeys::refuse), path, environment);
}

}  // namespace kvroute
