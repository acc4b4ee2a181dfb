// Why a request waits in the router.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/time.hpp"

namespace kvroute {

enum class WaitReason : std::uint8_t { tenant_limit, no_model, no_allowed_worker, worker_busy, no_room };
inline constexpr std::array<std::string_view, 5> kWaitReasonNames = {"tenant_limit", "no_model", "no_allowed_worker",
                                                                     "worker_busy", "no_room"};
// Each completes "waiting for".
inline constexpr std::array<std::string_view, kWaitReasonNames.size()> kAwaitedThings = {
    "its tenant's max_inflight", "its model to start", "a worker that the filters allow", "a busy worker",
    "room in a cache"};

template <class Value>
struct ByWaitReason {
  Value& operator[](WaitReason reason) { return all.at(static_cast<std::size_t>(reason)); }
  const Value& operator[](WaitReason reason) const { return all.at(static_cast<std::size_t>(reason)); }

  std::array<Value, kWaitReasonNames.size()> all{};
};
using Waits = ByWaitReason<Duration>;

// Asks that a request wait while none of `models` has a worker.
struct ModelWait {
  std::vector<std::string> models;
  std::string counted_as;  // The model that an autoscaler should start.
  Duration longest{};
  Time chosen_at;  // A reload after this may have changed which models it needs.
};

}  // namespace kvroute
