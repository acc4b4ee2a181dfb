#include "base/random_hex.hpp"
#include "engine/control_plane/node_routes.hpp"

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

http::Response register_proxy(Directory& directory, const std::string& body) {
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

  Registration node = new_registration(directory, NodeKind::proxy, values, capabilities);
  note_pool_resource(node, resource);
  directory.put(node, Directory::Event::registered);
  return json_response(register_reply(directory, NodeKind::proxy, node.id));
}

http::Response beat(Directory& directory, const std::string& body) {
  Fields fields(body);
  fields.string("proxy_id").integer("inflight", nullptr).number("qps_1m", nullptr).number("gpu_util", nullptr);
  fields.object("meta_patch", nullptr).object("pool_resource", nullptr);
  std::function<void(Registration&, const Json&)> amend = [](Registration& node, const Json& values) {
    if (!values["meta_patch"].is_null()) node.fields["meta"] = merged(node.fields["meta"], values["meta_patch"]);
    note_pool_resource(node, values["pool_resource"]);
  };
  if (member(fields.body(), "meta_patch").is_null() && member(fields.body(), "pool_resource").is_null())
    amend = nullptr;
  return heartbeat(directory, NodeKind::proxy, fields, {"inflight", "qps_1m", "gpu_util"}, amend);
}

}  // namespace

Json proxy_figures(const Directory& directory, const Registration& proxy) {
  Json figures;
  for (const char* key : {"max_capacity", "instance_count", "kv_mem_per_instance_gb", "kv_cache_update_policy"})
    figures[key] = member(proxy.fields, key);
  figures["kv_cache_pool_gb"] =
      proxy.fields.value("instance_count", 0.0) * proxy.fields.value("kv_mem_per_instance_gb", 0.0);
  figures["inflight"] = directory.inflight(proxy);
  figures["qps_1m"] = proxy.report("qps_1m", 0.0);
  figures["gpu_util"] = proxy.report("gpu_util", 0.0);
  return figures;
}

void add_proxy_routes(ControlPlane& plane, Directory& directory) {
  plane.add("POST", "/v1/proxy/register",
            [&directory](const http::Exchange& exchange) { return register_proxy(directory, exchange.body); });
  plane.add("POST", "/v1/proxy/heartbeat",
            [&directory](const http::Exchange& exchange) { return beat(directory, exchange.body); });
  add_unregister_and_list(plane, directory, NodeKind::proxy, "/v1/proxy",
                          [&directory](const Registration& node, Json& entry) {
                            entry.update(proxy_figures(directory, node));
                            add_pool_resource(node, entry);
                          });
  plane.add("GET", "/debug/proxy_pool_resources", [&directory](const http::Exchange& exchange) {
    Json proxies = Json::array();
    for (const Registration* node :
         listed_nodes(directory, NodeKind::proxy, query_flag(exchange.head, "include_dead", true))) {
      add_pool_resource(*node, proxies.emplace_back(Json{{"proxy_id", node->id},
                                                         {"is_alive", io::now() <= node->expires_at},
                                                         {"last_seen_at", node->last_seen_at}}));
    }
    return json_response({{"ok", true}, {"proxies", std::move(proxies)}});
  });
}

}  // namespace kvroute
