#pragma once

#include "engine/routing/pool.hpp"

namespace kvroute {

struct QueueSettings {
  Duration max_wait = std::chrono::seconds(10);
  std::size_t max_length = 4096;
  Duration max_wait_for_room = std::chrono::seconds(600);
};

struct RouterSettings {
  StrategyChoice strategy;      // Of the one pool that there is if `pools` is empty.
  std::vector<PoolSpec> pools;  // At least one has workers of its own.
  std::uint64_t seed = 1;
  std::uint64_t id = 0;  // Among the routers of a fleet. Its attempts are stamped by it.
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

// What a strategy instance for a router with these settings is made with.
inline HostServices host_services(const RouterSettings& settings) {
  return {Context::queries(), settings.seed, settings.log, settings.monitor};
}

}  // namespace kvroute
