// The routes by which nodes register, send heartbeats and leave.
#pragma once

#include "engine/control_plane/fields.hpp"
#include "engine/membership/registrations.hpp"

namespace kvroute {

void add_instance_routes(ControlPlane& plane, Registrations& registrations);
void add_kdn_routes(ControlPlane& plane, Registrations& registrations);
void add_proxy_routes(ControlPlane& plane, Registrations& registrations);
// What instances report beside their heartbeats: resources and links.
void add_report_routes(ControlPlane& plane, Registrations& registrations);

// A Proxy's capacity and load, by their names on the wire.
Json proxy_stats(const Registrations& registrations, const Registration& proxy);

// A KDN's load, by its names on the wire.
Json load_json(const KdnLoad& load);

// What the three kinds share.

// Throws the HttpError for a rejection.
void put_node(Registrations& registrations, Registration node, Registrations::Event event);

// A node from the checked `values` of its register call. What it has reported before stays.
Registration new_registration(const Registrations& registrations, NodeKind kind, Json values,
                              CapabilitiesPtr capabilities);
Json register_reply(const Registrations& registrations, NodeKind kind, const std::string& id);

// Applies a heartbeat whose load fields `fields` has read. Each that is not null updates alone. `amend` may change the
// node further.
http::Response heartbeat(Registrations& registrations, NodeKind kind, Fields& fields,
                         std::initializer_list<const char*> load_keys,
                         const std::function<void(Registration&, const Json& values)>& amend = {});

// Adds the unregister and list routes under `prefix`. `describe` adds a node's own fields to its list entry.
void add_unregister_and_list(ControlPlane& plane, Registrations& registrations, NodeKind kind, std::string_view prefix,
                             std::function<void(const Registration&, Json& entry)> describe);

// In the original's order: Proxies by when they were last seen, and the rest by when they first registered.
std::vector<const Registration*> listed_nodes(const Registrations& registrations, NodeKind kind, bool include_dead);

// Null, or an empty string.
inline bool is_blank(const Json& value) { return value.is_null() || value.get_ref<const std::string&>().empty(); }

// Seconds as a node expects them: an integer, where they are whole.
Json seconds_json(Duration duration);

}  // namespace kvroute
