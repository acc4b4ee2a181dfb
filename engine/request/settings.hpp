#pragma once

#include <unordered_map>

#include "engine/plugin_host/choice.hpp"
#include "engine/plugin_host/plugin.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute {

// The workers whose streams are resumed, and that may be asked to resume another's.
enum class ResumeScope : std::uint8_t { none, known_engines, all_workers };

inline bool covers(ResumeScope scope, Engine engine) {
  return scope == ResumeScope::all_workers || (scope == ResumeScope::known_engines && is_known(engine));
}

// A strategy that is asked about some of a pool's requests, and obeyed for none.
struct ShadowSpec {
  StrategyChoice strategy;
  double sample = 0.1;

  bool operator==(const ShadowSpec&) const = default;
};

struct PoolSpec {
  std::string name = "default";
  double weight = 1;
  StrategyChoice strategy;
  std::string workers_of;           // The pool whose workers it uses, if it has none of its own.
  std::vector<std::string> models;  // That its workers are declared to serve; empty if they are asked.
  std::optional<ShadowSpec> shadow;

  // Its own, and its shadow's.
  std::vector<StrategyChoice> strategies() const {
    return shadow ? std::vector{strategy, shadow->strategy} : std::vector{strategy};
  }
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
  ResumeScope resumes = ResumeScope::none;

  bool ignores(std::string_view path) const {
    return std::ranges::any_of(ignore, [path](const std::string& ignored) { return covers(ignored, path); });
  }
  bool operator==(const GatePolicy&) const = default;
};

// 0 is no limit.
struct TenantLimits {
  std::uint32_t max_inflight = 0;
  std::uint32_t max_queued = 0;
};

struct TenantSettings {
  TenantLimits named{.max_queued = 1024};
  TenantLimits anonymous;  // All requests that name no tenant, together.
  std::unordered_map<std::string, TenantLimits> by_name;

  const TenantLimits& of(const std::string& tenant) const;
};

struct SheddingSettings {
  bool enabled = true;
  // The operator's goals for an overloaded fleet: a request's wait for a worker, and its time per token.
  std::optional<Duration> wait, token;
};

struct QueueSettings {
  Duration max_wait = std::chrono::seconds(10);  // For a tenant's limit, a filter, or a strategy that defers.
  std::size_t max_length = 4096;
  Duration max_wait_for_room = std::chrono::seconds(600);  // In a cache, or on a fleet that is full.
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

  Time read_stopwatch() const { return stopwatch != nullptr ? stopwatch() : Time(); }
};

}  // namespace kvroute
