#include "engine/routing/outliers.hpp"

#include <cmath>

namespace kvroute {

void Outliers::asked(Worker& worker, Time now) const {
  const double expected_s = std::min(2 * std::max(longest_wait_s_, worker.backlog.all().seconds), 86400.0);
  worker.health.asked(now, std::max(policy_.stall, from_seconds(expected_s)));
}

void Outliers::answered(Worker& worker, Duration after, Time now) {
  // The late answers of a worker that hung say nothing of how long answers take.
  const double wait_s = worker.health.stalled(now)
                            ? std::min(to_seconds(after), 2 * longest_wait_s_ + to_seconds(policy_.stall))
                            : to_seconds(after);
  longest_wait_s_ = std::max(0.995 * longest_wait_s_, wait_s);
  worker.health.answered(now);
}

void Outliers::went_unanswered(Worker& worker, Time now) {
  if (worker.health.went_unanswered(now)) eject(worker, "it answers nothing", now);
}

void Outliers::blame(Worker& worker, Time now) {
  worker.health.had_error();
  if (worker.health.ejected(now)) return;
  if (const std::uint32_t failures = worker.health.failed(); failures >= policy_.eject_after)
    eject(worker, fmt::format("{} failures in a row", failures), now);
}

// Blame may come much later, once another worker has served the request, and a worker that fails at once looks idle.
void Outliers::note_unblamed_failure(Worker& worker, Time now) const {
  constexpr std::chrono::seconds kPause(1);
  if (worker.health.had_error() >= policy_.eject_after && policy_.eject_after != 0)
    worker.health.back_off(now + kPause);
}

void Outliers::note_pace(Worker& worker, Duration per_token, Time now) {
  constexpr std::chrono::milliseconds kSlowestSound(250);
  constexpr std::chrono::seconds kPause(5);
  worker.health.note_pace(per_token, now);

  const Duration pace = worker.health.pace();
  if (pace <= kSlowestSound || to_seconds(pace) <= worker.backlog.all().seconds || policy_.eject_after == 0) return;
  const auto is_far_quicker = [&](const Worker* other) {
    return other->pool == worker.pool && other->usable(now) && other->health.pace() < pace / 10 &&
           (worker.models.empty() || other->models.match({worker.models.all().front().id, {}}).fit == ModelFit::exact);
  };
  if (std::ranges::none_of(registry_.workers().all(), is_far_quicker)) return;
  if (log_ && !worker.health.is_backing_off(now)) {
    log_(log::Level::warn,
         fmt::format("worker {} is passed over: it takes {:.1f} s for a token", worker.spec->id, to_seconds(pace)));
  }
  worker.health.back_off(now + std::clamp<Duration>(4 * pace, kPause, 6 * kPause));
}

void Outliers::eject(Worker& worker, std::string_view why, Time now) {
  const auto can_take_over = [&](const Worker* other) {
    return other != &worker && other->pool == worker.pool && other->is_sound(now);
  };
  if (policy_.eject_after == 0 || worker.paused || worker.health.ejected(now) ||
      std::ranges::none_of(registry_.workers().all(), can_take_over))
    return;
  worker.health.eject(policy_, now);
  worker.ejected_at = now;
  worker.why_ejected = why;

  if (log_) log_(log::Level::warn, fmt::format("worker {} is ejected: {}", worker.spec->id, why));
}

void Outliers::hold_back(std::vector<Worker*>& workers, std::uint64_t turn, Time now) const {
  if (policy_.slow_start == Duration()) return;
  const double draw = static_cast<double>(mix(0, turn) >> 11U) * 0x1p-53;
  // A candidate that is idle tends to win, so it is one only as often as its share of the requests is due.
  const auto sits_out = [&](const Worker* worker) {
    const double share = worker->health.share(now);
    const double due = share / (1 + (1 - share) * static_cast<double>(workers.size() - 1) / 2);
    return std::fmod(draw + 0.618 * worker->handle.slot, 1.0) >= due;
  };
  std::vector<Worker*> kept;
  std::ranges::remove_copy_if(workers, std::back_inserter(kept), sits_out);
  if (!kept.empty()) workers = std::move(kept);
}

}  // namespace kvroute
