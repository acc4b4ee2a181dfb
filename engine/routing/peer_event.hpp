#pragma once

#include "engine/routing/plan.hpp"

namespace kvroute {

// What one router publishes to the others about a request, so that they book it as if it were their own.
struct PeerEvent {
  enum class Kind : std::uint8_t {
    placed,
    first_token,
    prefilled_and_ended,
    ended_before_prefill,
    stored_response,
    stored_object
  };

  Kind kind = Kind::placed;
  BookingId id = 0;  // Of a stored response or object, the hash of its id.
  Time at;

  std::string worker;  // Of a placement, or of what is stored.

  // Of a placement.
  std::string adapter;
  Stretch prompt;
  std::uint32_t tokens = 1;       // 0 if it has no prefill.
  std::uint32_t held_tokens = 0;  // Cached or loaded.
  bool streamed = false;
  LegKind leg = LegKind::whole;

  Ending ending = Ending::other;  // Of a request that was prefilled and has ended.
};

// Tells one stream of events from another.
using PeerId = std::uint64_t;

}  // namespace kvroute
