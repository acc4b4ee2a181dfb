#pragma once

#include "engine/request/settings.hpp"
#include "engine/routing/outliers.hpp"
#include "engine/routing/peer_bookings.hpp"
#include "engine/routing/pools.hpp"

namespace kvroute {

// What the selector, the placements and the queue all work on, in order of dependency.
struct RouterState {
  RouterSettings settings;
  Registry registry;
  Changes changes;
  Pools pools{settings};
  Outliers outliers{registry, settings.health, settings.log};
  Gate gate{settings.gate, settings.log};
  Ledger ledger{registry, {.router = settings.id, .learns_positions = !settings.bytes_per_token}};
  PeerBookings peers{registry, ledger, changes};
};

// What a strategy instance for a router with these settings is made with.
inline HostServices host_services(const RouterSettings& settings) {
  return {Context::queries(), settings.seed, settings.log, settings.monitor};
}

}  // namespace kvroute
