#pragma once

#include "engine/routing/selector.hpp"

namespace kvroute {

// Asks a pool's shadow about a sample of the requests that are placed, and notes how its answers compare.
class Shadows {
 public:
  explicit Shadows(RouterState& state) : state_(state) {}

  // Call both before the booking, for the request that `serving` has loaded.
  void compare(Pool& pool, Selector& serving, const kvr_decision& decision);
  // A shadow hears of every placement, so that what it remembers is true.
  Follower follow(const Pool& pool, const Asking& asking, kvr_placement placement);
  // The real time in both since the last call.
  Duration take_time() { return std::exchange(took_, {}); }

 private:
  RouterState& state_;
  Selector selector_{state_};
  Duration took_{};
};

}  // namespace kvroute
