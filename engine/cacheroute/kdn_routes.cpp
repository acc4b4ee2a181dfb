#include "engine/cacheroute/node_routes.hpp"

namespace kvroute {

void add_kdn_routes(ControlPlane& plane, Registrations& registrations) {
  plane.add("POST", "/v1/kdn/register", [&registrations](const http::Exchange& exchange) {
    Fields fields(exchange.body);
    fields.id("kdn_id").address().strings("endpoints", Json::array({"knowledge/snapshot", "knowledge/search/text"}));
    fields.strings("tags").number("weight", 1.0, 0).object("meta");
    const CapabilitiesPtr capabilities = fields.capabilities("capabilities");
    const Registration node = new_registration(registrations, NodeKind::kdn, fields.check(), capabilities);
    put_node(registrations, node, Registrations::Event::registered);
    return json_response(register_reply(registrations, node.kind, node.id));
  });

  plane.add("POST", "/v1/kdn/heartbeat", [&registrations](const http::Exchange& exchange) {
    Fields fields(exchange.body);
    fields.string("kdn_id").integer("items", nullptr).number("qps_1m", nullptr);
    fields.integer("pending_transfers", nullptr)
        .integer("active_transfers", nullptr)
        .number("network_queue_ms_ema", nullptr);
    return heartbeat(registrations, NodeKind::kdn, fields,
                     {"items", "qps_1m", "pending_transfers", "active_transfers", "network_queue_ms_ema"});
  });

  add_unregister_and_list(plane, registrations, NodeKind::kdn, "/v1/kdn",
                          [](const Registration& node, Json& entry) { entry.update(load_json(node.kdn_load())); });
}

Json load_json(const KdnLoad& load) {
  return {{"items", load.items},
          {"qps_1m", load.qps_1m},
          {"pending_transfers", load.pending_transfers},
          {"active_transfers", load.active_transfers},
          {"network_queue_ms_ema", load.network_queue_ms}};
}

}  // namespace kvroute
