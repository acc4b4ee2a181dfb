#include "engine/routing/pool.hpp"

namespace kvroute {
namespace {

// The figures of more would leave the processor's cache between two of their requests.
constexpr std::size_t kMaxListedTenants = 256;

kvr_decision fallback(Context& context) {
  context.clear_scores();
  return open_decision(context.least_inflight());
}

}  // namespace

std::shared_ptr<Strategy> Pool::swap_strategy(std::shared_ptr<Strategy> strategy) {
  faults_ = {};
  stages.assign(strategy ? strategy->choice().with.size() : 0, {});
  return std::exchange(strategy_, std::move(strategy));
}

void Pool::pardon() {
  faults_.pardon();
  for (StageRecord& stage : stages) stage.faults.pardon();
}

std::shared_ptr<PoolStats> Pool::stats_of(const std::string& tenant, const TenantSettings& listed) {
  if (tenant.empty()) return nullptr;
  if (const auto found = tenant_stats.find(tenant); found != tenant_stats.end()) return found->second;
  const bool has_room = (tenant_stats.size() < kMaxTenants && tenant.size() <= kMaxTenantBytes) ||
                        (tenant_stats.size() < kMaxListedTenants && listed.by_name.contains(tenant));
  std::shared_ptr<PoolStats>& own = tenant_stats[has_room ? tenant : "(other)"];
  return own ? own : own = std::make_shared<PoolStats>();
}

kvr_decision Pool::decide(Context& context, Time now) {
  answered_ = false;
  if (quarantined(now)) return fallback(context);
  const std::optional<kvr_decision> decision = strategy_->picker().select(context.candidates(), &context, now);
  answered_ = decision.has_value();
  if (answered_) return *decision;
  note_fault(strategy_->picker().last_fault(), now);
  return fallback(context);
}

kvr_decision Pool::rehearse(Context& context, Time now) const {
  if (quarantined(now)) return fallback(context);
  Plugin& picker = strategy_->picker();
  const std::optional<kvr_decision> decision =
      picker.rehearse([&] { return picker.select(context.candidates(), &context, now); });
  return decision ? *decision : fallback(context);
}

void Pool::note_slow(Duration took, Time now) {
  if (answered_) note_fault(fmt::format("a decision took {:.0f} ms", 1000 * to_seconds(took)), now);
}

void Pool::note_needless_wait(Time since, Time now) {
  if (last_sound_ < since) note_fault("it deferred a request until the longest wait, and placed none meanwhile", now);
}

void Pool::note_sound(Time now) {
  if (!answered_) return;
  faults_.note_sound();
  last_sound_ = now;
}

void Pool::note_fault(std::string what, Time now) {
  answered_ = false;
  ++stats->faults;
  if (!faults_.note(std::move(what), now) || !log_) return;
  log_(log::Level::warn,
       fmt::format("strategy {} of pool {}: {} (fault {}){}", strategy_->choice().name, spec.name, last_fault(),
                   faults(), quarantined(now) ? "; in quarantine, using the least in flight for 30 s" : ""));
}

void Pool::note_stages_fault(std::size_t position, std::string what, Time now) {
  ++stats->faults;
  Faults& own = stages.at(position).faults;
  const bool was_quarantined = own.quarantined(now);
  const bool is_news = own.note(std::move(what), now) && (!was_quarantined || std::has_single_bit(own.count()));
  if (!is_news || !log_) return;
  const char* skipped =
      own.quarantined(now) ? "in quarantine for 30 s; requests go on without it" : "requests go on without it";
  log_(log::Level::warn, fmt::format("stage {} of pool {}: {} (fault {}); {}",
                                     strategy_->choice().with.at(position).name, spec.name, own.last(), own.count(),
                                     needs_stage(position) ? "the requests that it fails on are refused" : skipped));
}

}  // namespace kvroute
