#include "engine/config/live_config.hpp"

#include <nlohmann/json.hpp>

#include "fingerprint/compare.hpp"

namespace kvroute {

std::map<std::string_view, std::string> fixed_keys_of(const Json& document) {
  std::map<std::string_view, std::string> keys;
  for (const std::string_view key : {"listen",
                                     "control",
                                     "picker",
                                     "threads",
                                     "registry",
                                     "knowledge",
                                     "prefix",
                                     "limits",
                                     "tls",
                                     "cluster",
                                     "estimates.scrape_metrics",
                                     "estimates.bytes_per_token",
                                     "plugins.watchdog_s",
                                     "health.interval_s",
                                     "health.timeout_s",
                                     "health.path",
                                     "timeouts.connect_s",
                                     "timeouts.request_s",
                                     "timeouts.keep_alive_s",
                                     "timeouts.send_s"}) {
    if (const Json& value = value_at(document, key); !value.is_null()) keys[key] = to_sorted_text(value);
  }
  return keys;
}

std::vector<std::string> LiveConfig::replace(Config fresh) {
  const std::shared_ptr<const Config> old = get();
  std::vector<std::string> waiting;
  for (const auto& [key, text] : old->fixed_keys) {
    if (fresh.fixed_keys[key] != text) waiting.emplace_back(key);
  }
  for (const auto& [key, text] : fresh.fixed_keys) {
    if (!old->fixed_keys.contains(key)) waiting.emplace_back(key);
  }
  // The others are read at start-up alone.
  fresh.fixed_keys = old->fixed_keys;
  fresh.registry = old->registry;
  fresh.knowledge = old->knowledge;
  fresh.block_bytes = old->block_bytes;
  fresh.limits = old->limits;

  auto next = std::make_shared<const Config>(std::move(fresh));
  const std::scoped_lock lock(mutex_);
  current_ = std::move(next);
  return waiting;
}

}  // namespace kvroute
