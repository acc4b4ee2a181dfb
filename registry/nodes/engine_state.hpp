// What an engine's metrics say of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <optional>
#include "base/time.hpp"

namespace kvroute {

// Since the engine started: the prompt tokens that it has looked up, and those that it has found in any tier.
struct HitCounters {
  double tokens = 0, cached = 0;
};

// An engine's prefix cache, as it states it. A size that it does not state is 0.
struct CacheShape {
  std::uint64_t gpu_tokens = 0, host_tokens = 0;
  std::uint32_t block_tokens = 0;
  std::uint32_t host_chunk_tokens = 0;  // If the host gets only prompts, in whole chunks of this size.
  bool host_takes_evicted = false;      // Otherwise it has a copy of what the GPU has.
  // The model is a hybrid. A hit needs a Mamba state or a sliding window that was saved just where it ends.
  bool needs_checkpoints = false;

  // Of both tiers, with a GPU of this size.
  std::uint64_t tokens_with(std::uint64_t gpu) const {
    return host_takes_evicted ? gpu + host_tokens : std::max(gpu, host_tokens);
  }
};

// One reading of its metrics.
struct EngineMetrics {
  std::uint32_t running = 0;
  std::uint32_t waiting = 0;
  double kv_use = 0;  // From 0 to 1.
  CacheShape cache;
  bool asleep = false;
  double prompt_tokens = 0;  // Since it started.
  std::optional<HitCounters> hits;
  std::uint64_t instance = 0;  // A hash of what stays the same until it restarts.
  double weight_updates = 0;   // It changes with each update of the weights.
  bool is_updating = false;
  std::optional<double> aborts;  // Of requests, since it started.
  std::vector<std::string> running_adapters;
  std::size_t max_adapters = 0;  // 0 without adapters.
};

// The adapters that a worker probably has loaded, most recent first.
class ResidentAdapters {
 public:
  void use(std::string_view adapter);
  // The engine's own word: those that are running now, and how many it can hold.
  void report(const std::vector<std::string>& running, std::size_t limit);
  bool contains(std::string_view adapter) const { return std::ranges::find(names_, adapter) != names_.end(); }
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::size_t limit_ = 4;
  std::vector<std::string> names_;
};

// The requests that an engine runs at once. It shows when the same number run, reading after reading, while others wait
// and memory is not short.
class BatchLimit {
 public:
  void observe(const EngineMetrics& reading) {
    const bool is_full = reading.waiting != 0 && reading.kv_use < 0.8;
    // On a slow engine, two readings may fall into one step.
    const double tokens = reading.hits ? reading.hits->tokens : reading.prompt_tokens;
    const bool has_moved = std::exchange(tokens_, tokens) != tokens || tokens == 0;
    if (is_full && has_moved && reading.running == last_full_) limit_ = reading.running;
    if (reading.running > limit_) limit_ = 0;
    last_full_ = is_full ? reading.running : 0;
  }
  // 0 if unknown.
  std::uint32_t value() const { return limit_; }

 private:
  std::uint32_t limit_ = 0, last_full_ = 0;
  double tokens_ = 0;
};

// The requests that an engine can be given before it keeps many waiting, whatever it is short of. Unlike a batch limit,
// this moves with the traffic, so it holds only until the next reading.
class QueueLimit {
 public:
  void observe(const EngineMetrics& reading);
  // Nothing unless the engine has been seen to queue. Unless it `is_tight`, it leaves room for as many as often wait.
  std::optional<std::uint32_t> value(bool is_tight) const {
    return limit_ && !is_tight ? std::optional(*limit_ + often_waiting(*limit_)) : limit_;
  }

 private:
  static std::uint32_t often_waiting(std::uint32_t running) { return 4 + running / 8; }

  std::optional<std::uint32_t> limit_;
};

// The share of its prompt tokens that an engine has lately had to compute, by its own counters.
class MissShare {
 public:
  void observe(const EngineMetrics& reading);
  // Nothing if it has no such counters.
  std::optional<double> value() const {
    return recent_.tokens > 0 ? std::optional(1 - recent_.cached / recent_.tokens) : std::nullopt;
  }

 private:
  std::optional<HitCounters> last_;
  HitCounters recent_;  // Older readings fade from it.
};

// Load on a worker that is not ours: what its engine reported, less what we had booked at the time. Our own bookings
// are always current, so a reading that has aged cannot draw a herd, and after a while it counts for nothing.
struct ForeignLoad {
  std::uint32_t requests = 0;
  std::uint32_t waiting = 0;
  std::uint64_t tokens = 0;
  Time fresh_until;
  bool is_queue_empty = false;  // Of our requests too.

  ForeignLoad at(Time now) const { return now <= fresh_until ? *this : ForeignLoad(); }
};

}  // namespace kvroute
