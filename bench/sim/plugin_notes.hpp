#pragma once

#include "bench/sim/senders.hpp"
#include "engine/admission/router.hpp"

namespace kvroute::bench {

// In sentences: why a finished run may not have shown what its plugins would do in earnest.
std::set<std::string> notes_on_plugins(const Router& router, const Catalog& catalog, const Senders& senders);

}  // namespace kvroute::bench
