// How a request is asked again, so that another worker goes on where the first has stopped.
#pragma once

#include "engine/protocol/resume/transcript.hpp"
#include "registry/nodes/models.hpp"

namespace kvroute {

// The best way that is left where token ids are not to be had.
Seam seam_without_ids(const Continuable& request, const Transcript& so_far, Engine engine);

// `body` is the request as a worker would first get it. Throws JsonError.
std::string continue_body(std::string_view body, const Continuable& request, const Transcript& so_far, const Seam& seam,
                          const std::vector<std::uint32_t>& ids);

// The events that a stream lacks which has broken after its finish reason.
std::string closing_events(const Continuable& request, const Transcript& so_far);

}  // namespace kvroute
