// Which requests can be continued on another worker. For this folder alone.
#pragma once

#include "engine/protocol/continuation.hpp"
#include "engine/protocol/json_body.hpp"

namespace kvroute {

// Nothing unless the request is for one reply of free text, in the chat or the completions API.
std::optional<Continuable> read_continuable(const JsonValue& body, Api api);

}  // namespace kvroute
