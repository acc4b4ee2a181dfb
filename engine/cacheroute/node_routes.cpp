#include "engine/cacheroute/node_routes.hpp"

#include "base/text.hpp"

namespace kvroute {
namespace {

Json fingerprint_json(const CapabilitiesPtr& capabilities) {
  return capabilities ? Json(capabilities->fingerprint()) : Json();
}

Json list_entry(const Registration& node) {
  const bool is_instance = node.kind == NodeKind::instance;
  Json entry = {{id_key(node.kind), node.id}};
  entry.update(node.fields);
  if (is_instance || node.capabilities) {
    entry["capabilities"] = node.capabilities ? node.capabilities->spelled_out() : Json();
    entry["capability_fingerprint"] = fingerprint_json(node.capabilities);
  }
  const auto time = [&](double seconds) {
    return is_instance ? Json(static_cast<std::int64_t>(seconds)) : Json(seconds);
  };
  entry["registered_at"] = time(node.registered_at);
  entry["last_seen_at"] = time(node.last_seen_at);
  entry["is_alive"] = io::now() <= node.expires_at;
  return entry;
}

}  // namespace

void put_node(Registrations& registrations, Registration node, Registrations::Event event) {
  if (const auto rejection = registrations.put(std::move(node), event)) throw HttpError{rejection_response(*rejection)};
}

Json seconds_json(Duration duration) {
  const auto whole = std::chrono::floor<std::chrono::seconds>(duration);
  return whole == duration ? Json(whole.count()) : Json(to_seconds(duration));
}

Registration new_registration(const Registrations& registrations, NodeKind kind, Json values,
                              CapabilitiesPtr capabilities) {
  Registration node{.kind = kind, .id = values.at(id_key(kind)), .capabilities = std::move(capabilities)};
  values.erase(id_key(kind));
  node.fields = std::move(values);
  if (const Registration* known = registrations.find(kind, node.id)) node.reports = known->reports;
  return node;
}

Json register_reply(const Registrations& registrations, NodeKind kind, const std::string& id) {
  using std::chrono::seconds;
  const Duration ttl = registrations.ttl(kind);
  const Duration interval =
      std::clamp(std::chrono::floor<seconds>(ttl / 3), seconds(1), seconds(kind == NodeKind::instance ? 10 : 5));
  Json reply = {
      {id_key(kind), id},
      {"heartbeat_interval_s",
       seconds_json(kind == NodeKind::instance ? interval : registrations.heartbeat_interval().value_or(interval))},
      {"ttl_s", seconds_json(ttl)}};
  const CapabilitiesPtr& capabilities = registrations.find(kind, id)->capabilities;
  if (kind == NodeKind::instance || capabilities) reply["capability_fingerprint"] = fingerprint_json(capabilities);
  return reply;
}

http::Response heartbeat(Registrations& registrations, NodeKind kind, Fields& fields,
                         std::initializer_list<const char*> load_keys,
                         const std::function<void(Registration&, const Json& values)>& amend) {
  const CapabilitiesPtr capabilities = fields.capabilities("capabilities");
  const Json& values = fields.string("capability_fingerprint", nullptr).check();
  const Registration* known = registrations.find(kind, values[id_key(kind)]);
  if (known == nullptr) {
    static log::Throttle lines;
    if (lines.allows()) {
      log::warn("{} {} sends heartbeats and is not registered; restart it, or see kvroute adopt", name_of(kind),
                printable(text_at(values, id_key(kind))));
    }
    return kind == NodeKind::instance ? json_response({{"ok", false}})
                                      : detail_response(404, fmt::format("{} not registered", id_key(kind)));
  }

  const Json& reported = values["capability_fingerprint"];
  const bool says_the_same =
      reported.is_null() || (!known->contradicted && reported == fingerprint_json(known->capabilities));
  if (!capabilities && !amend && says_the_same && registrations.take_load(*known, values, load_keys))
    return {200, R"({"ok":true})"};

  Registration node = *known;
  if (capabilities) node.capabilities = capabilities;
  const Json stored = fingerprint_json(node.capabilities ? node.capabilities : registrations.capabilities_of(node));
  if (capabilities || !reported.is_null()) node.contradicted = !capabilities && reported != stored;
  if (node.contradicted && !reported.is_null()) {
    put_node(registrations, std::move(node), Registrations::Event::changed);
    return json_response(
        {{"ok", false},
         {"error", stored.is_null() ? "capability_fingerprint_unknown" : "capability_fingerprint_mismatch"},
         {"requires_capabilities", true},
         {"expected_fingerprint", stored},
         {"reported_fingerprint", reported}});
  }
  for (const char* key : load_keys) {
    if (!values[key].is_null()) node.reports[key] = values[key];
  }
  if (amend) amend(node, values);
  put_node(registrations, std::move(node), Registrations::Event::seen);
  return json_response({{"ok", true}});
}

std::vector<const Registration*> listed_nodes(const Registrations& registrations, NodeKind kind, bool include_dead) {
  std::vector<const Registration*> nodes = registrations.list(kind, include_dead);
  if (kind == NodeKind::proxy) std::ranges::sort(nodes, std::greater(), &Registration::last_seen_at);
  return nodes;
}

void add_unregister_and_list(ControlPlane& plane, Registrations& registrations, NodeKind kind, std::string_view prefix,
                             std::function<void(const Registration&, Json& entry)> describe) {
  plane.add("POST", fmt::format("{}/unregister", prefix), [&registrations, kind](const http::Exchange& exchange) {
    const bool was_known =
        registrations.unregister(kind, Fields(exchange.body).string(id_key(kind)).check()[id_key(kind)]);
    return json_response({{"ok", was_known || kind != NodeKind::instance}});
  });
  plane.add("GET", fmt::format("{}/list", prefix),
            [&registrations, kind, describe = std::move(describe)](const http::Exchange& exchange) {
              const std::vector<const Registration*> nodes =
                  listed_nodes(registrations, kind, query_flag(exchange.head, "include_dead", false));
              Json entries = Json::array();
              for (const Registration* node : nodes) describe(*node, entries.emplace_back(list_entry(*node)));
              return json_response(entries);
            });
}

}  // namespace kvroute
