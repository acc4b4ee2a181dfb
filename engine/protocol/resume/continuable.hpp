// Which requests can be continued on another worker. For engine/protocol alone.
#pragma once

#include "engine/protocol/json_body.hpp"
#include "engine/protocol/resume/transcript.hpp"

namespace kvroute {

// Nothing unless the request is for one reply of free text, in Chat, Completions, Messages or Responses.
std::optional<Continuable> read_continuable(const JsonValue& body, Api api);

}  // namespace kvroute
