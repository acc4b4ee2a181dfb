#include "engine/routing/pool.hpp"

#include "base/text.hpp"

namespace kvroute {
namespace {

// The figures of more would leave the processor's cache between two of their requests.
constexpr std::size_t kMaxListedTenants = 256;

kvr_decision fallback(Context& context) {
  context.fall_back();
  return open_decision(context.least_inflight());
}

std::string consequence(const Faults& faults, bool is_needed, std::string_view tenant, Time now) {
  const std::string whose = tenant.empty() ? "requests without a tenant" : "the requests of " + printable(tenant);
  if (is_needed && faults.is_too_costly_for(tenant, now)) return fmt::format("; {} are refused for 30 s", whose);
  if (is_needed) return "; the requests that it fails on are refused";
  if (!faults.quarantined_for(tenant, now)) return "";
  const bool is_own = std::ranges::count(faults.quarantined_tenants(now), tenant) != 0;
  return fmt::format("; in quarantine, and {} go on without it for 30 s", is_own ? whose : "requests");
}

}  // namespace

void Pool::oversee(Plugin& plugin, const std::string& role, bool is_needed) {
  const auto on_fault = [role, is_needed, serves = !is_shadow_, counts = stats, sink = settings_.log](
                            const Plugin& faulty, std::string_view tenant, bool is_news, Time now) {
    ++counts->faults;
    if (!is_news || !sink) return;
    const Faults& faults = faulty.faults();
    sink(log::Level::warn, fmt::format("{}: {} (fault {}){}", role, faults.last(), faults.count(),
                                       serves ? consequence(faults, is_needed, tenant, now) : ""));
  };
  plugin.oversee({settings_.stopwatch, &settings_.slow_decision, on_fault});
}

std::shared_ptr<Strategy> Pool::swap_strategy(std::shared_ptr<Strategy> strategy) {
  stages.assign(strategy ? strategy->choice().with.size() : 0, {});
  for (std::size_t i = 0; strategy && i <= stages.size(); ++i) {
    Plugin& plugin = *strategy->plugins()[i];
    oversee(plugin,
            fmt::format("{}{} {} of pool {}", is_shadow_ ? "shadow " : "", i == 0 ? "strategy" : "stage", plugin.name(),
                        spec.name),
            i != 0 && strategy->needs_stage(i - 1));
  }
  shadow_stats = {};
  if (strategy) {
    const char* rule = strategy->picker().library().descriptor().description;
    chooser = std::make_shared<Chooser>(Chooser{strategy->picker().name(), printable(rule != nullptr ? rule : "")});
  }
  return std::exchange(strategy_, std::move(strategy));
}

void Pool::pardon() {
  for (const std::unique_ptr<Plugin>& plugin : strategy_->plugins()) plugin->faults().pardon();
}

std::shared_ptr<PoolStats> Pool::stats_of(const std::string& tenant, const TenantSettings& listed) {
  if (tenant.empty()) return nullptr;
  if (const auto found = tenant_stats.find(tenant); found != tenant_stats.end()) return found->second;
  const bool has_room = (tenant_stats.size() < kMaxTenants && tenant.size() <= kMaxTenantBytes) ||
                        (tenant_stats.size() < kMaxListedTenants && listed.by_name.contains(tenant));
  std::shared_ptr<PoolStats>& own = tenant_stats[has_room ? tenant : "(other)"];
  return own ? own : own = std::make_shared<PoolStats>();
}

kvr_decision Pool::decide(Context& context) {
  const Asking asking = context.asking();
  Plugin& picker = strategy_->picker();
  if (faults().quarantined_for(asking.tenant, asking.now)) return fallback(context);
  const std::optional<kvr_decision> decision = picker.select(asking);
  if (!decision) return fallback(context);
  // One that defers has yet to show that it places anything.
  if (decision->action < KVR_DEFER && picker.last_fault().empty()) {
    picker.faults().note_sound(asking.tenant, asking.now);
    last_sound_ = asking.now;
  }
  return *decision;
}

kvr_decision Pool::rehearse(Context& context) const {
  const Asking asking = context.asking();
  Plugin& picker = strategy_->picker();
  if (faults().quarantined_for(asking.tenant, asking.now)) return fallback(context);
  const std::optional<kvr_decision> decision = picker.rehearse([&] { return picker.select(asking); });
  return decision ? *decision : fallback(context);
}

void Pool::note_needless_wait(std::string_view tenant, Time since, Time now) {
  if (last_sound_ >= since) return;
  strategy_->picker().note_fault("it deferred a request until the longest wait, and placed none meanwhile", tenant, {},
                                 now);
}

}  // namespace kvroute
