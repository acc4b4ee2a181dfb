#include "engine/admission/overload.hpp"

#include <cmath>

namespace kvroute {
namespace {

// A period lasts for both of these, so that slow traffic is not judged by a few requests.
constexpr std::chrono::seconds kShortestPeriod(1);
constexpr double kFewestEvents = 24;
// A period is a *rise* if this share of its arrivals is left over. Growth is no chance beyond so many deviations.
constexpr double kLeftOver = 0.1, kDeviations = 3;
// Clients that all connect within three seconds cannot make so many rises.
constexpr std::uint32_t kRisesToRefuse = 5;
// An excess that the workers could serve sooner is not worth refusing.
constexpr std::chrono::seconds kStanding(2);
constexpr std::chrono::milliseconds kUsualPatience(500);
// An overload that has been proven for this long is trusted for as long as it has lasted beyond, up to twice this.
constexpr std::chrono::seconds kProof(30);

double deviations(double left_over, double arrivals) { return left_over / std::sqrt(arrivals + 1); }

bool is_beyond_chance(double left_over, double arrivals) {
  return deviations(left_over, arrivals) >= kDeviations && left_over >= kLeftOver * arrivals;
}

}  // namespace

void Overload::opened() {
  ++open_;
  ++period_.arrivals;
  ++run_.arrivals;
  ++creep_.arrivals;
}

void Overload::closed(bool is_unserved) {
  --open_;
  if (is_unserved) {
    ++unserved_;
    return;
  }
  ++period_.ends;
  ++run_.ends;
}

bool Overload::is_growing() const {
  const bool creeps = rises_ != 0 && deviations(growth(creep_), creep_.arrivals) >= kDeviations;
  return settings_.enabled && (sets_aside_ || creeps || is_beyond_chance(growth(run_), run_.arrivals));
}

std::optional<Duration> Overload::patience() const {
  if (!sets_aside_ || !settings_.enabled) return std::nullopt;
  return settings_.wait.value_or(kUsualPatience);
}

void Overload::begin_run(Time now) {
  run_ = period_ = span_from(now);
  if (open_ <= 1 || open_when_refused_ != 0 || deviations(growth(creep_), creep_.arrivals) < 1) {
    creep_ = run_;
    highest_ = run_.from;
  }
  rises_ = 0;
  open_when_refused_ = 0;
}

Overload::Change Overload::review(Time now, bool has_line) {
  if (now - period_.began < kShortestPeriod) return Change::none;
  // What came before a pause of the traffic says nothing of what follows.
  const bool has_paused = open_ <= 1;
  if (!has_paused && period_.arrivals + period_.ends < kFewestEvents) return Change::none;
  const double arrivals = std::exchange(period_, span_from(now)).arrivals;

  const auto rise = static_cast<double>(period_.from - highest_);
  if (has_paused || rise <= kLeftOver * arrivals) {
    ++calm_;
    trusted_until_ = {};
    // Chance makes calm periods in an overload too, and so do replies that end in waves.
    const std::uint32_t borne =
        open_when_refused_ != 0 || rises_ >= kRisesToRefuse ? 2 * kRisesToRefuse : std::min(rises_, kRisesToRefuse / 2);
    if (!has_paused && calm_ <= borne) return Change::none;
    begin_run(now);
    has_refused_ = has_refused_ && has_line;
    return std::exchange(sets_aside_, false) ? Change::recovers : Change::none;
  }
  highest_ = period_.from;
  calm_ = 0;
  if (refuses_at_once(now)) return Change::none;
  if (rises_ == 0) risen_arrivals_ = risen_ = 0;
  risen_arrivals_ += arrivals;
  risen_ += rise;
  ++rises_;
  if (!sets_aside_) {
    sets_aside_ = rises_ > 1 && is_growing();
    return sets_aside_ ? Change::sets_aside : Change::none;
  }
  // Clients that come back after a refusal do so ever more thinly, and hardly bring the count beyond where it was.
  if (2 * rise * rises_ < risen_) return Change::none;
  return rises_ >= (open_ > open_when_refused_ ? 1 : 2) * kRisesToRefuse ? Change::judges : Change::none;
}

bool Overload::refuses(std::size_t excess, Time now) {
  const Duration lasted = now - run_.began;
  const Duration delay = from_seconds(to_seconds(lasted) * static_cast<double>(excess) / std::max(run_.ends, 1.0));
  // Requests in flight grow too, as a fleet gets busier, so only those that wait count here.
  const auto left_over = static_cast<double>(excess);
  if (delay < kStanding || !is_beyond_chance(left_over, risen_arrivals_)) return false;
  const bool has_goal = settings_.wait || settings_.token;
  trusted_until_ = now + (has_goal ? 2 * kProof : std::min<Duration>(lasted - kProof, 2 * kProof));
  open_when_refused_ = open_;
  has_refused_ = true;
  retry_after_ = delay;
  rises_ = 0;
  return true;
}

}  // namespace kvroute
