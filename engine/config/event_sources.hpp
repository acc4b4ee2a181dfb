// Where a worker's KV events are to be had.
#pragma once

#include "registry/nodes/nodes.hpp"

namespace kvroute {

// Reads tcp://HOST:PORT or ipc://PATH. Throws UrlError.
EventAddress parse_event_address(std::string_view text);

// The source that its config states, with its own host and its rank's ports.
std::optional<EventSource> stated_event_source(const WorkerSpec& worker);
// The source whose endpoints its engine has listed. An engine cannot send us to any host but its own.
std::optional<EventSource> listed_event_source(const WorkerSpec& worker, std::string_view live,
                                               std::string_view replay);

}  // namespace kvroute
