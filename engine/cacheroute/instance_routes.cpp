#include "engine/cacheroute/node_routes.hpp"

#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::array kGauges = {"cpu_util",
                                "memory_used_mb",
                                "memory_total_mb",
                                "memory_free_mb",
                                "memory_free_ratio",
                                "gpu_util_avg",
                                "gpu_util_current",
                                "gpu_util_max",
                                "gpu_sample_count",
                                "gpu_sample_age_ms",
                                "gpu_sample_source",
                                "gpu_sample_quality",
                                "gpu_sample_window_ms",
                                "gpu_mem_used_mb",
                                "gpu_mem_total_mb",
                                "network_rx_mbps",
                                "network_tx_mbps",
                                "admission_state",
                                "resource_ts_ms",
                                "resource_reported_at",
                                "resource_report_monotonic_ms",
                                "resource_report_wall_time_ms",
                                "reported_instance_id"};

http::Response register_instance(Registrations& registrations, const std::string& body) {
  Fields fields(body);
  fields.id("instance_id", nullptr).address().strings("endpoints").strings("tags").number("weight", 1.0).object("meta");
  if (!control_port_in(member(fields.values(), "meta")))
    fields.fail({"meta", "control_port"}, "must be a port from 1 to 65535");
  const CapabilitiesPtr capabilities = fields.capabilities("capabilities");
  Json& values = fields.check();
  if (is_blank(values["instance_id"])) {
    values["instance_id"] =
        fmt::format("hp_{}:{}", printable(values["host"].get<std::string>()), to_text(values["port"]));
  }

  Registration node = new_registration(registrations, NodeKind::instance, values, capabilities);
  if (const Registration* known = registrations.find(NodeKind::instance, node.id)) {
    for (const char* key : {"endpoints", "tags"}) {
      if (node.fields[key].empty()) node.fields[key] = known->fields[key];
    }
    node.fields["meta"] = merged(known->fields["meta"], node.fields["meta"]);
  }
  put_node(registrations, node, Registrations::Event::registered);
  return json_response(register_reply(registrations, NodeKind::instance, node.id));
}

void describe(const Registrations& registrations, const Registration& node, Json& entry) {
  entry["load"] = {{"inflight", registrations.inflight(node)},
                   {"qps_1m", node.report("qps_1m")},
                   {"gpu_util", node.report("gpu_util")}};
  const Json reported = node.report("resource");
  Json& resource = entry["resource"];
  for (const char* gauge : kGauges) resource[gauge] = member(reported, gauge);
  resource["raw_resource"] = node.report("raw_resource", Json::object());
}

}  // namespace

void add_instance_routes(ControlPlane& plane, Registrations& registrations) {
  plane.add("POST", "/v1/instance/register", [&registrations](const http::Exchange& exchange) {
    return register_instance(registrations, exchange.body);
  });
  plane.add("POST", "/v1/instance/heartbeat", [&registrations](const http::Exchange& exchange) {
    Fields fields(exchange.body);
    // Its own count of requests is checked and then ignored, as the original does: ours is exact.
    fields.string("instance_id").integer("inflight", nullptr).number("qps_1m", nullptr).number("gpu_util", nullptr);
    return heartbeat(registrations, NodeKind::instance, fields, {"qps_1m", "gpu_util"});
  });
  add_unregister_and_list(
      plane, registrations, NodeKind::instance, "/v1/instance",
      [&registrations](const Registration& node, Json& entry) { describe(registrations, node, entry); });
}

}  // namespace kvroute
