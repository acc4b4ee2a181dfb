#include <cmath>

#include "engine/cacheroute/node_routes.hpp"

namespace kvroute {
namespace {

http::Response unknown_instance() { return json_response({{"ok", false}, {"error", "unknown_instance"}}); }

Json number_at(const Json& object, const char* key) {
  return Validator().number(member(object, key)).value_or(nullptr);
}
Json integer_at(const Json& object, const char* key) {
  return Validator().integer(member(object, key)).value_or(nullptr);
}

// The sum or the mean of one figure over the GPUs that give it; null if none does.
Json over_gpus(const Json& gpus, const char* key, bool mean) {
  double sum = 0;
  double count = 0;
  for (const Json& gpu : gpus) {
    if (const Json figure = number_at(gpu, key); !figure.is_null()) {
      sum += figure.get<double>();
      ++count;
    }
  }
  return count == 0 ? Json() : Json(mean ? sum / count : sum);
}

// The gauges of the instance list. They are for people; routing reads none.
Json gauges_of(const Json& snapshot, const Json& metadata) {
  const Json& devices = member(snapshot, "devices");
  const Json& memory = member(devices, "memory");
  const Json& gpus = member(devices, "gpu");
  const Json& networks = member(devices, "network");
  const Json network = networks.is_array() && !networks.empty() ? networks[0] : Json();
  const Json& hint = member(snapshot, "capacity_hint");
  return {{"cpu_util", number_at(member(devices, "cpu"), "utilization_pct")},
          {"memory_used_mb", number_at(memory, "used_mb")},
          {"memory_total_mb", number_at(memory, "total_mb")},
          {"memory_free_mb", number_at(memory, "free_mb")},
          {"memory_free_ratio", number_at(hint, "memory_free_ratio")},
          {"gpu_util_avg", over_gpus(gpus, "utilization_pct", true)},
          {"gpu_mem_used_mb", over_gpus(gpus, "memory_used_mb", false)},
          {"gpu_mem_total_mb", over_gpus(gpus, "memory_total_mb", false)},
          {"network_rx_mbps", number_at(network, "rx_mbps")},
          {"network_tx_mbps", number_at(network, "tx_mbps")},
          {"admission_state", member(hint, "admission_state")},
          {"resource_ts_ms", integer_at(snapshot, "timestamp_ms")},
          {"resource_reported_at", static_cast<std::int64_t>(io::unix_seconds())},
          {"resource_report_monotonic_ms", integer_at(metadata, "report_monotonic_ms")},
          {"resource_report_wall_time_ms", integer_at(metadata, "report_wall_time_ms")},
          {"reported_instance_id", member(metadata, "reported_instance_id")}};
}

// For each KDN, the best link that any instance has: the widest, then the quickest.
Json best_links(const Registrations& registrations) {
  const auto rank = [](const Json& report) {
    const Link link = link_from(report);
    return std::pair(std::isnan(link.bandwidth_mbps) ? 0 : -link.bandwidth_mbps,
                     std::isnan(link.latency_ms) ? HUGE_VAL : link.latency_ms);
  };
  std::map<std::string, Json> best;
  for (const Registration* node : registrations.list(NodeKind::instance, true)) {
    for (const auto& [key, report] : member(node->reports, "links").items()) {
      if (!report.is_object() || (best.contains(key) && rank(best[key]) <= rank(report))) continue;
      (best[key] = report)["reported_by"] = node->id;
    }
  }
  Json links = Json::object();
  for (auto& [key, report] : best) links.get_ref<Json::object_t&>().emplace_back(key, std::move(report));
  return links;
}

}  // namespace

void add_report_routes(ControlPlane& plane, Registrations& registrations) {
  plane.add("POST", "/v1/instance/resource_snapshot", [&registrations](const http::Exchange& exchange) {
    const Json values =
        Fields(exchange.body).string("instance_id").object("snapshot", Fields::kRequired).object("metadata").check();
    const Registration* known = registrations.find(NodeKind::instance, values["instance_id"]);
    if (known == nullptr) return unknown_instance();
    Registration node = *known;
    node.reports["resource"] = gauges_of(values["snapshot"], values["metadata"]);
    node.reports["raw_resource"] = values["snapshot"];
    put_node(registrations, std::move(node), Registrations::Event::seen);
    return json_response({{"ok", true}});
  });

  plane.add("POST", "/v1/topology/report", [&registrations](const http::Exchange& exchange) {
    const Json values = Fields(exchange.body).string("instance_id").object("links").check();
    const Registration* known = registrations.find(NodeKind::instance, values["instance_id"]);
    if (known == nullptr) return unknown_instance();
    Registration node = *known;
    node.reports["links"] = values["links"];
    put_node(registrations, std::move(node), Registrations::Event::changed);
    return json_response({{"ok", true}, {"merged_links", best_links(registrations).size()}});
  });

  plane.add("GET", "/v1/topology/kdn_links", [&registrations](const http::Exchange&) {
    return json_response({{"kdn_links", best_links(registrations)}});
  });
}

}  // namespace kvroute
