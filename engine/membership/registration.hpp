#pragma once

#include <nlohmann/json.hpp>

#include "registry/nodes/nodes.hpp"

namespace kvroute {

enum class NodeKind { instance, proxy, kdn };

inline constexpr std::array kNodeKinds = {NodeKind::instance, NodeKind::proxy, NodeKind::kdn};

// "instance", "proxy" or "kdn".
const char* name_of(NodeKind kind);
// "instance_id" and so on.
const char* id_key(NodeKind kind);

// What a node has told us about itself, in the control plane's own words.
struct Registration {
  NodeKind kind = NodeKind::instance;
  std::string id;
  Json fields;                    // Those of its register call, checked.
  Json reports = Json::object();  // From its heartbeats and reports: load, resources, links.
  CapabilitiesPtr capabilities;
  bool contradicted = false;
  bool shares_control_port = false;  // With another instance. Kept by Registrations, as is the next.
  bool was_alive = false;            // At the last sweep.
  double registered_at = 0;          // Unix seconds, as is last_seen_at.
  double last_seen_at = 0;
  Time expires_at;
  Time kept_until;               // A restored node is not freed before it has had the time for a heartbeat.
  Url address, control_address;  // Kept by Registrations. The second is empty unless it is an instance.
  std::string durable;           // The last durable_text().
  std::uint64_t serial = 0;      // The order of first registration.

  Url url() const;
  // The value reported under `key`, or `otherwise`.
  Json report(std::string_view key, const Json& otherwise = nullptr) const;

  // What must outlast a restart, as JSON. Load does not.
  std::string durable_text() const;

  // As the registry wants it, less what Registrations adds: the identity, the key and the control port.
  WorkerSpec worker_spec() const;
  WorkerLoad worker_load() const;

  KdnLoad kdn_load() const;
};

// The reverse of durable_text(). Throws a std::exception that says what is wrong.
Registration read_registration(const Json& entry);

// The port in an instance's `meta.control_port`, or 9002. Nothing if it is there and not a port.
std::optional<std::uint16_t> control_port_in(const Json& meta);
// Numeric strings count; anything else is unknown, so that one node's bad report fails no request.
Link link_from(const Json& report);

}  // namespace kvroute
