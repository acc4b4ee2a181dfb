#include "engine/cacheroute/environment.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

constexpr std::string_view kParameterPrefix = "SCHEDULER_CACHEROUTE_";
constexpr std::array<std::string_view, 11> kParameters = {"kdn_qps_overload_th",
                                                          "kdn_items_overload_th",
                                                          "kdn_pending_overload_th",
                                                          "kdn_active_overload_th",
                                                          "kdn_queue_ms_overload_th",
                                                          "proxy_load_ratio_delta",
                                                          "proxy_gpu_delta",
                                                          "proxy_inflight_delta",
                                                          "affinity_decay",
                                                          "affinity_topk",
                                                          "log_decision"};
constexpr std::chrono::seconds kShortestRefresh(5);

// The parameter that a variable sets, or nothing.
std::string parameter_of(std::string_view name) {
  if (!name.starts_with(kParameterPrefix)) return "";
  std::string parameter = ascii_lower(name.substr(kParameterPrefix.size()));
  return std::ranges::find(kParameters, parameter) != kParameters.end() ? parameter : "";
}

void apply_trace_settings(const Environment& environment, ProxyConfig& proxies) {
  apply_text("CACHEROUTE_RUNTIME_PROFILE", variable(environment, "CACHEROUTE_RUNTIME_PROFILE"),
             [&](const Setting& setting) {
               const std::string profile = ascii_lower(setting.json().get<std::string>());
               if (profile != "legacy" && profile != "v1" && profile != "test/mock" && profile != "auto")
                 setting.fail("must be legacy, v1, test/mock or auto");
               proxies.runtime_profile = profile == "auto" ? "legacy" : profile;
             });
  const double rate = parse_number(variable(environment, "CACHEROUTE_TRACE_SAMPLE_RATE")).value_or(0);
  proxies.trace_sample_rate = rate >= 0 && rate <= 1 ? rate : 0;
}

}  // namespace

std::vector<CacheRouteFlag> cacheroute_flags() {
  return {{"--kdn-pending-overload-th", "kdn_pending_overload_th"},
          {"--kdn-active-overload-th", "kdn_active_overload_th"},
          {"--kdn-queue-ms-overload-th", "kdn_queue_ms_overload_th"},
          {"--proxy-load-ratio-delta", "proxy_load_ratio_delta"},
          {"--cacheroute-log-decision", "log_decision"}};
}

void apply_cacheroute_environment(const Environment& environment, Config& config) {
  std::set<std::string_view> used = {"SCHEDULER_STRATEGY"};
  const auto take = [&](std::string_view name, const std::function<void(const Setting&)>& read) {
    used.insert(name);
    apply_text(name, variable(environment, name), read);
  };

  take("SCHEDULER_CP_HOST", [&](const Setting& s) {
    try {
      config.control.listen.host = parse_host(s.json().get<std::string>());
      config.control.listen_given = true;
    } catch (const UrlError& error) {
      s.fail(error.what());
    }
  });
  take("SCHEDULER_CP_PORT", [&](const Setting& s) { s.integer(config.control.listen.port, 0, UINT16_MAX); });
  take("SCHEDULER_PROXY_TTL_S", [&](const Setting& s) { s.seconds(config.registry.proxy_ttl.emplace()); });
  take("SCHEDULER_KDN_TTL_S", [&](const Setting& s) { s.seconds(config.registry.kdn_ttl.emplace()); });
  take("SCHEDULER_PROXY_HEARTBEAT_S", [&](const Setting& s) { s.seconds(config.registry.heartbeat.emplace()); });
  take("SCHEDULER_KDN_REFRESH_INTERVAL_S", [&](const Setting& s) {
    double seconds = 0;
    s.number(seconds, 0, 1e7);
    config.knowledge.refresh = std::max<Duration>(from_seconds(seconds), kShortestRefresh);
  });
  if (config.knowledge.embeddings && config.knowledge.embeddings->model.empty()) {
    take("SCHEDULER_EMBEDDING_MODEL", [&](const Setting& s) { s.text(config.knowledge.embeddings->model); });
  }
  apply_trace_settings(environment, config.proxies);

  std::vector<std::string> ignored;
  for (const auto& [name, value] : environment) {
    if (name.starts_with("SCHEDULER_") && !used.contains(name) && parameter_of(name).empty())
      ignored.push_back(printable(name));
  }
  if (!ignored.empty())
    config.warnings.push_back("these variables mean nothing here, and are ignored: " + listed(ignored, 64));
}

void apply_cacheroute_parameters(const Environment& environment, const std::vector<CacheRouteFlag>& flags,
                                 Config& config) {
  const bool applies = equals_ignoring_case(config.strategy.name, "cacheroute");
  Json parameters = parse_json(config.strategy.config_json);
  const auto set = [&](const std::string& parameter, std::string_view source, std::string_view text) {
    // The original reads a blank as 0 for these two, and as the default for the rest.
    if (trim(text).empty() && (parameter == "proxy_load_ratio_delta" || parameter == "log_decision")) text = "0";
    apply_text(source, text, [&](const Setting& setting) {
      double value = 0;
      setting.number(value, 0, 1e15);
      parameters[parameter] = value;
    });
  };
  for (const auto& [name, value] : environment) {
    if (const std::string parameter = parameter_of(name); applies && !parameter.empty()) set(parameter, name, value);
  }
  for (const CacheRouteFlag& flag : flags) {
    if (flag.value.empty()) continue;
    if (!applies) throw InputError(fmt::format("{} is for the cacheroute strategy; add --cacheroute", flag.name));
    set(flag.parameter, flag.name, flag.value);
  }
  config.strategy.config_json = to_text(parameters);
}

}  // namespace kvroute
