#pragma once

#include "engine/plugin_host/choice.hpp"
#include "engine/plugin_host/plugin.hpp"
#include "engine/request/tenants.hpp"
#include "registry/nodes/health.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxPools = 64;

struct PoolSpec {
  std::string name = "default";
  double weight = 1;
  StrategyChoice strategy;
  std::string workers_of;           // The pool whose workers it uses, if it has none of its own.
  std::vector<std::string> models;  // That its workers are declared to serve; empty if they are asked.
};

// Whether `ignored` is `path` or its section.
inline bool covers(std::string_view ignored, std::string_view path) {
  return ignored == path || ignored == path.substr(0, path.find('.'));
}

struct GatePolicy {
  bool deny_unknown = false;
  std::vector<std::string> ignore;  // Compared paths, or whole sections, that the operator declares harmless.
  bool measures_weights = true;
  std::optional<double> weights_tolerance;  // Unless it is stated, it follows the two workers' noise.
  bool guards_resumes = false;              // Any worker may be asked to resume another's stream.

  bool ignores(std::string_view path) const {
    return std::ranges::any_of(ignore, [path](const std::string& ignored) { return covers(ignored, path); });
  }
  bool operator==(const GatePolicy&) const = default;
};

struct SheddingSettings {
  bool enabled = true;
  // What a request should get while load is shed: its wait beyond its own prefill, and its time per token.
  Duration wait = std::chrono::milliseconds(500);
  Duration token = std::chrono::milliseconds(70);
};

struct QueueSettings {
  Duration max_wait = std::chrono::seconds(10);
  std::size_t max_length = 4096;
  Duration max_wait_for_room = std::chrono::seconds(600);
};

struct RouterSettings {
  StrategyChoice strategy;      // Of the one pool that there is if `pools` is empty.
  std::vector<PoolSpec> pools;  // At least one has workers of its own.
  std::uint64_t seed = 1;
  std::uint64_t id = 0;  // Among the routers of a fleet. Its attempts get their ids from it.
  LogSink log;           // Empty to drop the lines.
  GatePolicy gate;
  QueueSettings queue;
  SheddingSettings shedding;
  std::optional<double> bytes_per_token;  // Learned, unless given.
  std::size_t shortlist_above = 128;      // Workers in a pool, for strategies that take a shortlist.
  HealthPolicy health;
  TenantSettings tenants;
  // Times decisions, for the stats, and to catch a slow plugin. Without it, a run can be repeated exactly.
  Time (*stopwatch)() = nullptr;
  Duration slow_decision = std::chrono::milliseconds(25);
  CallMonitor* monitor = nullptr;
};

}  // namespace kvroute
