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

// From now, for a request that is placed now.
struct Forecast {
  double first_token_s = 0, reply_s = 0;
};

// Since a pool's strategy or its shadow last changed.
struct ShadowStats {
  struct Forecasts {
    Histogram first_token, reply;

    void add(Forecast predicted) {
      first_token.add(predicted.first_token_s);
      reply.add(predicted.reply_s);
    }
  };

  std::uint64_t seen = 0, asked = 0;
  std::uint64_t agreed = 0;  // On the worker.
  std::uint64_t would_wait = 0, would_refuse = 0;
  Histogram decision;
  Forecasts own, serving;  // Of the requests for which the shadow has named a worker.
};

inline constexpr std::array<std::string_view, 4> kOutcomeNames = {"ok", "refused", "failed", "cancelled"};

}  // namespace kvroute
