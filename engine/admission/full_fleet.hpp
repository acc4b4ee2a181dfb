#pragma once

#include "engine/admission/stake.hpp"
#include "engine/routing/context.hpp"

namespace kvroute {

// Whether the host holds the loaded request, under any strategy, because it would only wait inside any of its
// candidates. There it could not be passed or refused, so holding has a point only where tenants share the fleet or an
// overload is building up. `has_line` says that requests for these candidates are being held already.
bool is_fleet_full(const Context& context, const Stake& stake, const SheddingSettings& goals, bool has_line);

// Marks the candidates that the loaded request may go to while others are held. If one has room, those far beyond their
// limits are left out, unless they have more of its prompt cached. Otherwise that room would let the whole line go to
// a worker that the strategy prefers.
std::vector<std::uint8_t> open_to_line(Context& context, const Stake& stake);

// Whether the loaded request, if it is held for the load, is held by a measured limit that is still being checked.
bool is_on_trial(const Context& context, const Stake& stake, const SheddingSettings& goals);

}  // namespace kvroute
