// Where a worker's KV events are to be had.
#pragma once

#include "base/json.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute {

// Reads tcp://HOST:PORT or ipc://PATH. Throws UrlError.
EventAddress parse_event_address(std::string_view text);

// The source that its config states, with its own host and its rank's ports.
std::optional<EventSource> stated_event_source(const WorkerSpec& worker);
// The source in its engine's answer at /kv_event_sources. An engine cannot send us to any host but its own.
std::optional<EventSource> listed_event_source(const WorkerSpec& worker, const Json& listing);

}  // namespace kvroute
