// The section of a config that makes the router a gateway's endpoint picker.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "engine/config/sections.hpp"
#include "fingerprint/compare.hpp"

namespace kvroute {
namespace {

constexpr std::string_view kOneChoice = "a picker makes one choice, and cannot try another worker";

struct Ineffective {
  std::string_view key, reason;
};
constexpr auto kIneffective = std::to_array<Ineffective>(
    {{"retries.max_attempts", kOneChoice},
     {"retries.budget", kOneChoice},
     {"retries.min_per_s", kOneChoice},
     {"resume.enabled", kOneChoice},
     {"resume.max_bytes", kOneChoice},
     {"resume.max_resumes", kOneChoice},
     {"admission.keep_alive_s", "until a worker has sent its first event, a picker can send the client nothing"},
     {"timeouts.connect_s", "the gateway makes the connection"},
     {"timeouts.send_s", "the gateway waits for a slow client, and only a slow gateway is given up"},
     {"timeouts.pull_s", "a pull that stalls in vLLM cannot be given up for another attempt"},
     {"tls.cert_file", "the picker's own is picker.tls.cert_file"},
     {"control.debug_on_data_port", "a gateway never leads to the control routes"}});

void warn_of(Config& config, std::string_view setting, std::string_view reason) {
  config.warnings.push_back(fmt::format("{} has no effect through the picker: {}", setting, reason));
}

void warn_of_worker(Config& config, const std::string& path, const WorkerSpec& worker) {
  const Connector connector = worker.transfer.connector;
  const bool only_splits = can_do(connector, TransferKind::split) && !can_do(connector, TransferKind::pull);
  if (only_splits) warn_of(config, path + ".kv_transfer", "it can only split a request, and a picker cannot");
  if (worker.role != Role::both) {
    warn_of(config, path + ".role",
            worker.role == Role::prefill ? "a picker cannot split a request, so prefill workers stay idle"
                                         : "a picker cannot split a request");
  }
  if (worker.url.tls) warn_of(config, "https in " + path + ".url", "the gateway decides whether it uses TLS");
}

void warn_of_ineffective(const Json& document, Config& config) {
  for (const auto& [key, reason] : kIneffective) {
    const Json& value = value_at(document, key);
    const bool is_off = value.is_null() || value == false || (key == "retries.max_attempts" && value == 1);
    if (!is_off) warn_of(config, key, reason);
  }
  for (std::size_t i = 0; i < config.workers.size(); ++i)
    warn_of_worker(config, fmt::format("workers[{}]", i), config.workers[i]);
  for (std::size_t i = 0; i < config.pools.size(); ++i) {
    const PoolConfig& pool = config.pools[i];
    warn_of_worker(config, fmt::format("pools[{}].worker_defaults", i), pool.worker_defaults);
    if (pool.discovery.kubernetes && pool.discovery.kubernetes->workers_use_tls)
      warn_of(config, fmt::format("pools[{}].discovery.kubernetes.scheme", i),
              "the gateway decides whether it uses TLS");
  }
  for (const auto& [name, rule] : config.models.rules()) {
    if (rule.fallback.empty()) continue;
    warn_of(config, fmt::format("after a worker's error, models.{}.fallback", printable(name)), kOneChoice);
  }
}

}  // namespace

void read_picker(const Setting& setting, const Json& document, ConfigReader& reader) {
  if (!setting.given()) return;
  PickerConfig& picker = reader.config.picker.emplace();
  setting.object([&](Setting::Keys& keys) {
    keys["listen"].listen_address(picker.listen);
    for (const Setting& entry : keys["allow_from"].one_or_list()) read_network(entry, picker.allow_from);
    read_tls(keys["tls"], reader, picker.tls);
    if (picker.tls.cert_file.empty() && !picker.tls.ca_file.empty())
      keys["tls"].fail("needs cert_file and key_file to ask callers for a certificate");
  });
  if (picker.listen.host.empty()) setting.fail(R"(has no listen; add one, such as "listen": "127.0.0.1:9002")");
  if (!is_loopback_host(picker.listen.host) && picker.allow_from.empty() && picker.tls.ca_file.empty()) {
    setting.fail(
        fmt::format("{} is not on loopback, and whoever can call it is given the workers' keys and can book "
                    "their room; set picker.allow_from or picker.tls.ca_file",
                    picker.listen.authority()));
  }
  warn_of_ineffective(document, reader.config);
}

}  // namespace kvroute
