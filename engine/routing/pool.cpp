#include "engine/routing/pool.hpp"

#include <bit>

namespace kvroute {
namespace {

constexpr std::uint32_t kFaultsBeforeQuarantine = 10;
constexpr std::chrono::seconds kQuarantine(30);

kvr_decision fallback(Context& context) {
  context.clear_scores();
  return open_decision(context.least_inflight());
}

}  // namespace

std::shared_ptr<Strategy> Pool::swap_strategy(std::shared_ptr<Strategy> strategy) {
  pardon();
  faults_ = 0;
  last_fault_.clear();
  return std::exchange(strategy_, std::move(strategy));
}

void Pool::pardon() {
  faults_in_a_row_ = 0;
  quarantined_until_ = Time::min();
}

kvr_decision Pool::decide(Context& context, Time now) {
  answered_ = false;
  if (quarantined(now)) return fallback(context);
  const std::optional<kvr_decision> decision = strategy_->select(context.candidates(), &context, now);
  answered_ = decision.has_value();
  if (answered_) return *decision;
  note_fault(strategy_->last_fault(), now);
  return fallback(context);
}

kvr_decision Pool::rehearse(Context& context, Time now) const {
  if (quarantined(now)) return fallback(context);
  const std::optional<kvr_decision> decision = strategy_->rehearse(context.candidates(), &context, now);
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
  faults_in_a_row_ = 0;
  last_sound_ = now;
}

void Pool::note_fault(std::string what, Time now) {
  answered_ = false;
  last_fault_ = std::move(what);
  ++faults_;
  ++stats->faults;
  if (++faults_in_a_row_ >= kFaultsBeforeQuarantine) quarantined_until_ = now + kQuarantine;
  // The count doubles between lines, so that a plugin that fails often cannot flood the log.
  if (log_ && (quarantined(now) || std::has_single_bit(faults_))) {
    log_(log::Level::warn,
         fmt::format("strategy {} of pool {}: {} (fault {}){}", strategy_->choice().name, spec.name, last_fault_,
                     faults_, quarantined(now) ? "; in quarantine, using the least in flight for 30 s" : ""));
  }
}

}  // namespace kvroute
