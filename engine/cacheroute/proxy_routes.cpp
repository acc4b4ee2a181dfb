#include "base/random_hex.hpp"
#include "engine/cacheroute/node_routes.hpp"

namespace kvroute {
namespace {

void note_pool_resource(Registration& node, const Json& resource) {
  if (resource.is_null()) return;
  node.reports["pool_resource"] = resource;
  node.reports["pool_resource_reported_at"] = io::unix_seconds();
}

void add_pool_resource(const Registration& node, Json& entry) {
  for (const char* key : {"pool_resource", "pool_resource_reported_at"}) entry[key] = node.report(key);
}

http::Response register_proxy(Registrations& registrations, const std::string& body) {
  Fields fields(body);
  fields.id("proxy_id", nullptr).address().strings("endpoints", Json::array({"chat/completions", "completions"}));
  fields.strings("tags")
      .number("weight", 1.0, 0)
      .object("meta")
      .integer("max_capacity", 0, 0)
      .integer("instance_count", 0, 0);
  fields.number("kv_mem_per_instance_gb", 0.0, 0)
      .string("kv_cache_update_policy", "lru")
      .object("pool_resource", nullptr);
  const CapabilitiesPtr capabilities = fields.capabilities("capabilities");
  Json& values = fields.check();
  if (is_blank(values["proxy_id"])) values["proxy_id"] = "pxy_" + random_hex(12);
  if (is_blank(values["kv_cache_update_policy"])) values["kv_cache_update_policy"] = "lru";
  const Json resource = values["pool_resource"];
  values.erase("pool_resource");

  Registration node = new_registration(registrations, NodeKind::proxy, values, capabilities);
  note_pool_resource(node, resource);
  put_node(registrations, node, Registrations::Event::registered);
  return json_response(register_reply(registrations, NodeKind::proxy, node.id));
}

http::Response proxy_heartbeat(Registrations& registrations, const std::string& body) {
  Fields fields(body);
  fields.string("proxy_id").integer("inflight", nullptr).number("qps_1m", nullptr).number("gpu_util", nullptr);
  fields.object("meta_patch", nullptr).object("pool_resource", nullptr);
  std::function<void(Registration&, const Json&)> amend = [](Registration& node, const Json& values) {
    if (!values["meta_patch"].is_null()) node.fields["meta"] = merged(node.fields["meta"], values["meta_patch"]);
    note_pool_resource(node, values["pool_resource"]);
  };
  if (member(fields.body(), "meta_patch").is_null() && member(fields.body(), "pool_resource").is_null())
    amend = nullptr;
  return heartbeat(registrations, NodeKind::proxy, fields, {"inflight", "qps_1m", "gpu_util"}, amend);
}

}  // namespace

Json proxy_stats(const Registrations& registrations, const Registration& proxy) {
  Json stats;
  for (const char* key : {"max_capacity", "instance_count", "kv_mem_per_instance_gb", "kv_cache_update_policy"})
    stats[key] = member(proxy.fields, key);
  stats["kv_cache_pool_gb"] =
      proxy.fields.value("instance_count", 0.0) * proxy.fields.value("kv_mem_per_instance_gb", 0.0);
  stats["inflight"] = registrations.inflight(proxy);
  stats["qps_1m"] = proxy.report("qps_1m", 0.0);
  stats["gpu_util"] = proxy.report("gpu_util", 0.0);
  return stats;
}

void add_proxy_routes(ControlPlane& plane, Registrations& registrations) {
  plane.add("POST", "/v1/proxy/register",
            [&registrations](const http::Exchange& exchange) { return register_proxy(registrations, exchange.body); });
  plane.add("POST", "/v1/proxy/heartbeat",
            [&registrations](const http::Exchange& exchange) { return proxy_heartbeat(registrations, exchange.body); });
  add_unregister_and_list(plane, registrations, NodeKind::proxy, "/v1/proxy",
                          [&registrations](const Registration& node, Json& entry) {
                            entry.update(proxy_stats(registrations, node));
                            add_pool_resource(node, entry);
                          });
  plane.add("GET", "/debug/proxy_pool_resources", [&registrations](const http::Exchange& exchange) {
    Json proxies = Json::array();
    for (const Registration* node :
         listed_nodes(registrations, NodeKind::proxy, query_flag(exchange.head, "include_dead", true))) {
      add_pool_resource(*node, proxies.emplace_back(Json{{"proxy_id", node->id},
                                                         {"is_alive", registrations.is_alive(*node)},
                                                         {"last_seen_at", node->last_seen_at}}));
    }
    return json_response({{"ok", true}, {"proxies", std::move(proxies)}});
  });
}

}  // namespace kvroute
