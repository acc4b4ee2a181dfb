#include "registry/nodes/engine_state.hpp"

#include <utility>

namespace kvroute {

void ResidentAdapters::use(std::string_view adapter) {
  std::erase(names_, adapter);
  names_.emplace(names_.begin(), adapter);
  if (names_.size() > limit_) names_.resize(limit_);
}

void ResidentAdapters::report(const std::vector<std::string>& running, std::size_t limit) {
  limit_ = std::clamp<std::size_t>(std::max(limit, running.size()), 1, 256);
  if (names_.size() > limit_) names_.resize(limit_);
  for (const std::string& adapter : running) use(adapter);
}

void QueueLimit::observe(const EngineMetrics& reading) {
  // One may wait, so that the engine never waits for us. If none does, it could have taken more.
  const std::uint32_t spare = 1 + (reading.waiting != 0 ? 0 : reading.running / 8);
  const bool was_reached = limit_ && 2 * (reading.running + reading.waiting) >= *limit_;
  limit_ = was_reached || reading.waiting > often_waiting(reading.running) ? std::optional(reading.running + spare)
                                                                           : std::nullopt;
}

void MissShare::observe(const EngineMetrics& reading) {
  constexpr double kKept = 0.75;
  const std::optional<HitCounters> before = std::exchange(last_, reading.hits);
  if (!before || !reading.hits || reading.hits->tokens <= before->tokens) return;
  const double tokens = reading.hits->tokens - before->tokens;
  recent_ = {kKept * recent_.tokens + tokens,
             kKept * recent_.cached + std::clamp(reading.hits->cached - before->cached, 0.0, tokens)};
}

}  // namespace kvroute
