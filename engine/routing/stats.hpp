// What the routing core counts, since start-up.
#pragma once

#include "base/histogram.hpp"
#include "engine/routing/plan.hpp"

namespace kvroute {

struct TransferStats {
  std::uint64_t planned = 0, failed = 0;
  std::uint64_t tokens = 0;  // As planned.
};

struct PoolStats {
  std::uint64_t placed = 0;
  std::array<std::uint64_t, 4> outcomes{};  // In the order of kOutcomeNames.
  std::uint64_t faults = 0;                 // Of its strategies and stages.
  std::uint64_t shed = 0;
  std::uint64_t waits_for_room = 0;
  std::uint64_t refused_for_room = 0;
  std::uint64_t prompt_tokens = 0;  // Our estimate, at each placement.
  std::uint64_t predicted_cached_tokens = 0;
  std::uint64_t reported_prompt_tokens = 0;  // Of the replies that said how much was cached.
  std::uint64_t reported_cached_tokens = 0;
  std::array<TransferStats, kTransferNames.size()> transfers;
  Histogram first_token;  // Of streams, from their arrival.
  Histogram duration;     // Of good replies, likewise.
  Histogram queue_wait;
  Histogram decision;
};

inline constexpr std::array<std::string_view, 4> kOutcomeNames = {"ok", "refused", "failed", "cancelled"};

}  // namespace kvroute
