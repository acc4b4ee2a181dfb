#pragma once

#include "engine/plugin_host/strategy.hpp"
#include "engine/request/settings.hpp"
#include "engine/routing/context.hpp"
#include "engine/routing/stats.hpp"

namespace kvroute {

// How one stage's instance has done.
struct StageRecord {
  std::uint64_t runs = 0;
  std::uint64_t effects = 0;  // The runs in which it has ruled a worker out, or told workers apart by a delay.
};

// A share of the traffic, with a strategy instance of its own. It stands between the host and a plugin
// that misbehaves: an invalid answer is replaced, and a plugin in quarantine is not asked.
class Pool {
 public:
  // `settings` must outlive it, and every instance that it has had.
  explicit Pool(const RouterSettings& settings, bool is_shadow = false) : settings_(settings), is_shadow_(is_shadow) {}

  // Returns the instance that it replaces, if there was one.
  std::shared_ptr<Strategy> swap_strategy(std::shared_ptr<Strategy> strategy);
  const std::shared_ptr<Strategy>& strategy() const { return strategy_; }

  // The strategy's answer for a loaded context, or the least in flight.
  kvr_decision decide(Context& context);
  // The same, with no effect.
  kvr_decision rehearse(Context& context) const;
  // A fault, if it has placed no request since.
  void note_needless_wait(std::string_view tenant, Time since, Time now);

  // Of the plugin that picks, in this instance.
  const Faults& faults() const { return strategy_->picker().faults(); }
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
  std::unique_ptr<Pool> shadow;  // It has no traffic, and there is one if `spec` has.
  std::shared_ptr<const Chooser> chooser;
  ShadowStats shadow_stats;

 private:
  static constexpr std::size_t kMaxTenants = 64, kMaxTenantBytes = 256;

  // `role` names the plugin in the log, and `is_needed` is as Strategy::needs_stage().
  void oversee(Plugin& plugin, const std::string& role, bool is_needed);

  const RouterSettings& settings_;
  bool is_shadow_;
  std::shared_ptr<Strategy> strategy_;
  Time last_sound_ = Time::min();
};

}  // namespace kvroute
