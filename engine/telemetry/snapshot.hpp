#pragma once

#include "engine/dispatch/dispatcher.hpp"

namespace kvroute {

// An instance of a strategy or of a stage.
struct PluginState {
  PluginState(const Plugin& plugin, Time now);

  std::string name;
  std::uint64_t file_digest;
  Duration busy;
  std::uint64_t faults;
  std::string last_fault;
  bool quarantined;
  std::vector<std::string> quarantined_tenants;  // Empty if it is for all.
  StageRecord record;                            // Of a stage.
};

struct PoolState {
  PoolState(const Pool& pool, Time now);

  PoolSpec spec;
  PluginState picker;
  PoolStats stats;
  std::size_t workers = 0, usable_workers = 0, held = 0;
  PoolStats baseline;
  std::size_t waiting_for_room = 0;
  // The tokens of the requests in flight, of those that wait for room and of the conversations that will probably be
  // back.
  double working_set_tokens = 0;
  double cache_tokens = 0;
  bool has_long_conversations = false;
  std::uint32_t members = 0;  // The WorkerState::pool_number of its workers.
  std::vector<PluginState> stages;
  std::shared_ptr<const PoolState> shadow;  // Only its strategy is filled in.
  ShadowStats shadow_stats;

  // Since any pool's strategy last changed.
  PoolStats recent() const;
};

// Whether a worker gets requests, and if not, why and since when.
struct Condition {
  static constexpr std::array<std::string_view, 8> kNames = {"up",   "draining", "asleep",  "paused",
                                                             "down", "ejected",  "stalled", "expired"};

  std::string_view state = "up";
  std::string reason;
  Duration lasted{};

  bool is_hung() const { return state == "stalled" || state == "ejected"; }
  // As opposed to what an operator has asked for.
  bool is_fault() const { return state != "up" && state != "draining" && state != "asleep" && state != "paused"; }
};

Condition condition_of(const Worker& worker, Time now);

struct WorkerState {
  std::shared_ptr<const WorkerSpec> spec;
  KvIdentity identity;
  std::string pool;
  Condition condition;
  bool usable = false;
  std::uint32_t inflight = 0, capacity = 0;
  std::uint64_t placements = 0, ejections = 0;
  HitAudit hits;
  FeedStatus feed;
  std::shared_ptr<const EngineTraits> traits;
  std::vector<std::string> models;  // Its base models, or the first few of them.
  std::uint32_t pool_number = 0;
  std::uint32_t batch_limit = 0;
  double kv_use = 0;  // The share of its cache that requests in flight hold.

  std::string_view first_model() const { return models.empty() ? "" : std::string_view(models.front()); }
};

struct KdnState {
  std::shared_ptr<const KdnSpec> spec;
  KvIdentity identity;
  std::size_t items = 0;
  std::optional<Duration> index_age;  // Nothing before the first good refresh.
  std::string_view problem;           // Empty if it is up.
};

// The routing core at one moment, copied so that it can be written out without the lock.
struct Snapshot {
  explicit Snapshot(Dispatcher& dispatcher);

  Time now;
  Duration lock_held{};
  bool ready = false;
  std::size_t bookings = 0, held = 0;
  ByWaitReason<std::size_t> waiting;
  std::map<std::string, std::size_t> awaited_models;  // With the requests that wait for each to start.
  std::vector<PoolState> pools;
  std::vector<WorkerState> workers;
  std::vector<KdnState> kdns;
  std::vector<std::string> missing_labels;
  GatePolicy gate_policy;
  GateCounts gate;
  std::map<std::string_view, std::uint64_t> transfer_denials;
};

}  // namespace kvroute
