#pragma once

#include "engine/routing/context.hpp"
#include "engine/routing/faults.hpp"
#include "engine/routing/stats.hpp"

namespace kvroute {

// How one stage's instance has done.
struct StageRecord {
  Faults faults;
  std::uint64_t runs = 0;
  std::uint64_t effects = 0;  // The runs in which it has ruled a worker out, or told workers apart by a delay.
};

// A share of the traffic, with a strategy instance of its own. It stands between the host and a plugin
// that misbehaves: an invalid answer is replaced, and a run of faults puts the plugin in quarantine.
class Pool {
 public:
  explicit Pool(LogSink log) : log_(std::move(log)) {}

  // Returns the instance that it replaces, if there was one.
  std::shared_ptr<Strategy> swap_strategy(std::shared_ptr<Strategy> strategy);
  const std::shared_ptr<Strategy>& strategy() const { return strategy_; }

  // The strategy's answer for a loaded context, or the least in flight.
  kvr_decision decide(Context& context, Time now);
  // The same, with no effect.
  kvr_decision rehearse(Context& context, Time now) const;
  // What has come of the last decide(). Each of the first two is a fault; the third ends a run of them.
  void note_slow(Duration took, Time now);
  void note_needless_wait(Time since, Time now);
  void note_sound(Time now);

  // Whether a request is refused if this stage fails on it.
  bool needs_stage(std::size_t position) const { return *strategy_->choice().with.at(position).refuses_on_fault; }
  void note_stages_fault(std::size_t position, std::string what, Time now);

  // These three are about the plugin that picks, in this instance.
  bool quarantined(Time now) const { return faults_.quarantined(now); }
  std::uint64_t faults() const { return faults_.count(); }
  const std::string& last_fault() const { return faults_.last(); }
  // Ends every quarantine.
  void pardon();
  // Null for an anonymous request. Beyond kMaxTenants, a name that is not `listed` counts among the others.
  std::shared_ptr<PoolStats> stats_of(const std::string& tenant, const TenantSettings& listed);

  PoolSpec spec;
  std::uint32_t number = 0;   // It stays with the name, and is below kMaxPools.
  std::uint32_t members = 0;  // The Worker::pool of the workers that it uses.
  const std::shared_ptr<PoolStats> stats = std::make_shared<PoolStats>();
  PoolStats baseline;  // `stats` when any pool's strategy last changed, so that all are compared over one time.
  std::map<std::string, std::shared_ptr<PoolStats>> tenant_stats;  // Since then.
  std::vector<StageRecord> stages;

 private:
  static constexpr std::size_t kMaxTenants = 64, kMaxTenantBytes = 256;

  void note_fault(std::string what, Time now);

  LogSink log_;
  std::shared_ptr<Strategy> strategy_;
  bool answered_ = false;  // The last decision was the strategy's own.
  Time last_sound_ = Time::min();
  Faults faults_;
};

}  // namespace kvroute
