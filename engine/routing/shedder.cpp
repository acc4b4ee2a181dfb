#include "engine/routing/shedder.hpp"

namespace kvroute {
namespace {

// A period lasts for both of these, so that slow traffic is not judged by one or two requests.
constexpr std::chrono::milliseconds kShortestPeriod(500);
constexpr std::uint32_t kFewestArrivals = 8;
// The queue stands when a new request would wait for this long. Shedding begins when the open requests have then risen
// so many times: steeply, by this share of a period's arrivals, or else until the wait is far longer.
// bench/studies/overload.py checks that nothing is refused below capacity.
constexpr double kStandingS = 3, kFarLongerS = 6;
constexpr std::uint32_t kRises = 4;
constexpr double kSteep = 0.25;
// An answer is late if it took this many times what it is allowed, and a second more.
constexpr double kLateFactor = 1.4, kLateS = 1;
// A model that is slower than shedding.token_s at its best is allowed this many times its best.
constexpr double kSlowModelsMargin = 1.25;
// Of the time for a token, the share that decoding may take. The rest goes to other requests' prefills.
constexpr double kDecodingShare = 0.4;
// The shortest prefills have this much more room than the longest, so that cached conversations go on.
constexpr double kRoomForShort = 0.35;
constexpr std::chrono::seconds kCalmBeforeEnd(3);
constexpr double kAnswersRemembered = 64;
// With each answer, the quickest time that was seen rises by this factor, so that it follows a change of the traffic.
constexpr double kForgetting = 1.0001;
constexpr double kLongestRetryAfterS = 60;

}  // namespace

Shedder::Place& Shedder::Place::operator=(Place&& other) noexcept {
  leave();
  owner_ = std::move(other.owner_);
  std::tie(priority_, counted_, is_waiting_, prefill_s_, arrived_, began_) =
      std::tie(other.priority_, other.counted_, other.is_waiting_, other.prefill_s_, other.arrived_, other.began_);
  return *this;
}

void Shedder::Place::change(Count count) {
  if (!owner_) return;
  for (Count* sum : {&owner_->all_, &owner_->by_priority_[priority_]}) {
    *sum = {sum->open + count.open - counted_.open, sum->waiting + count.waiting - counted_.waiting,
            sum->queued_s + count.queued_s - counted_.queued_s};
  }
  counted_ = count;
}

void Shedder::Place::leave() {
  if (!owner_) return;
  change({});
  if (priority_ != 0 && owner_->by_priority_[priority_].open == 0) owner_->by_priority_.erase(priority_);
  owner_.reset();
}

void Shedder::Place::placed(double prefill_s) {
  prefill_s_ = prefill_s;
  if (counted_.queued_s != 0) queued(0);
}

void Shedder::Place::first_token(Time now) {
  if (!owner_ || !std::exchange(is_waiting_, false)) return;
  queued(0);
  began_ = now;
  const double took_s = to_seconds(now - arrived_);
  owner_->least_wait_s_ = std::min(kForgetting * owner_->least_wait_s_, std::max(took_s - prefill_s_, 1e-3));
  // The lateness of a request that came before shedding began says nothing of whether shedding works.
  owner_->first_tokens_.add(arrived_ < owner_->shedding_since_ ? 0 : took_s, owner_->allowed_wait_s(*this));
}

void Shedder::Place::abandoned(Time now) {
  if (!owner_ || began_ || to_seconds(now - arrived_) < owner_->allowed_wait_s(*this) + kLateS) return;
  ++owner_->abandoned_;
  if (arrived_ >= owner_->shedding_since_) ++(is_waiting_ ? owner_->first_tokens_ : owner_->ends_).period.abandoned;
}

void Shedder::Place::finished(std::uint32_t output_tokens, Time now) {
  if (!owner_) return;
  const double tokens = std::max(output_tokens, 1U);
  const double took_s = to_seconds(now - arrived_);
  // A stream's first token takes none of its time of generation.
  if (!began_ || output_tokens > 1) {
    const double token_s = began_ ? to_seconds(now - *began_) / (tokens - 1) : took_s / tokens;
    owner_->least_token_s_ = std::min(kForgetting * owner_->least_token_s_, std::max(token_s, 1e-3));
  }
  const double least_s = std::isinf(owner_->least_token_s_) ? 0 : owner_->least_token_s_;
  const double allowed_token_s = std::max(to_seconds(owner_->settings_.token), kSlowModelsMargin * least_s);
  owner_->ends_.add(arrived_ < owner_->shedding_since_ ? 0 : took_s,
                    owner_->allowed_wait_s(*this) + tokens * allowed_token_s);
}

double Shedder::allowed_wait_s(const Place& place) const {
  return place.prefill_s_ + to_seconds(settings_.wait) + (place.began_ ? least_wait_s_ : 0);
}

void Shedder::Answers::add(double took_s, double allowed_s) {
  ++period.count;
  period.allowed_s += allowed_s;
  period.late_s += took_s - kLateFactor * allowed_s;
}

void Shedder::Answers::close_period(double seconds) {
  // What came before a pause of the traffic says little about what follows.
  const double kept = std::exp(-(period.count + period.abandoned) / kAnswersRemembered - seconds / 60);
  faded = {.count = kept * faded.count + period.count,
           .allowed_s = kept * faded.allowed_s + period.allowed_s,
           .abandoned = kept * faded.abandoned + period.abandoned};
  faded_s = kept * faded_s + seconds;
  last_per_s = period.count / seconds;
  if (period.count + period.abandoned != 0) {
    were_abandoned = faded.abandoned > kSteep * (faded.count + faded.abandoned);
    were_late = period.late_s > kLateS * period.count || were_abandoned;
  }
  period = {};
}

void Shedder::Growth::add(std::int32_t open, std::uint32_t arrived, bool has_risen) {
  arrivals += arrived;
  if (!has_risen) return;
  ++rises;
  highest = open;
}

bool Shedder::Growth::is_lasting() const { return rises >= kRises && highest - from >= 3 * std::sqrt(arrivals); }

Shedder::Place Shedder::enter(const Request& request, Time arrived) {
  Place place;
  place.owner_ = shared_from_this();
  place.priority_ = request.priority;
  place.is_waiting_ = request.streamed;
  place.arrived_ = arrived;
  place.queued(0);
  return place;
}

bool Shedder::note_arrival(const std::function<FleetLoad()>& load, Time now) {
  // With nothing open, the time since the last request was no time of service.
  if (!period_began_ || (all_.open == 0 && now - *period_began_ > kCalmBeforeEnd)) {
    period_began_ = now;
    for (Answers* answers : {&first_tokens_, &ends_}) {
      answers->period = {};
      answers->were_late = answers->were_abandoned = false;
    }
    is_standing_ = false;
    arrivals_ = 0;
    steep_ = standing_ = {};
  }
  is_shedding_ = is_shedding_ && (is_standing_ || now - last_refusal_ < kCalmBeforeEnd);
  const bool was_shedding = is_shedding_;
  if (++arrivals_ > kFewestArrivals && now - *period_began_ >= kShortestPeriod) close_period(load(), now);
  return is_shedding_ && !was_shedding;
}

double Shedder::measured_wait_s(const Count& ahead) const {
  return std::max(first_tokens_.were_late ? first_tokens_.excess_s(ahead.waiting) : 0,
                  ends_.were_late ? ends_.excess_s(ahead.open) : 0);
}

void Shedder::close_period(const FleetLoad& load, Time now) {
  const double seconds = to_seconds(now - *std::exchange(period_began_, now));
  refusals_per_s_ = std::exchange(refusals_, 0) / seconds;
  for (Answers* answers : {&first_tokens_, &ends_}) {
    answers->close_period(seconds);
    answers->binds = is_shedding_ && (answers->binds || answers->were_late);
  }
  const double predicted_s = predicted_wait_s(all_, load),
               wait_s = std::max(
                   {predicted_s, measured_wait_s(all_), load.slots != 0 ? to_seconds(load.longest_queued) : 0});
  const bool is_crowded = load.step_s > 3 * longest_step_s(load);
  const bool is_severe = wait_s > kFarLongerS || is_crowded || first_tokens_.were_abandoned || ends_.were_abandoned;
  is_standing_ = wait_s > kStandingS || is_severe;

  // Clients that wait for their replies stop adding requests, and a burst ends. Only an overload keeps growing,
  // or would if its clients did not give up.
  const std::uint32_t arrived = std::exchange(arrivals_, 1);
  const std::int32_t wanting = all_.open + abandoned_;
  const bool is_steep = !is_shedding_ && wanting - steep_.highest >= kSteep * arrived;
  const bool stands = !is_shedding_ && is_standing_;
  if (!is_steep && !stands) abandoned_ = 0;
  is_steep ? steep_.add(wanting, arrived, true) : steep_.restart(all_.open + abandoned_);
  stands ? standing_.add(wanting, arrived, wanting > 1.05 * standing_.highest)
         : standing_.restart(all_.open + abandoned_);
  const bool keeps_growing = steep_.is_lasting() || (standing_.is_lasting() && is_severe);
  if (is_shedding_ || !is_standing_ || !keeps_growing) return;
  is_shedding_ = true;
  shedding_since_ = last_refusal_ = now;
  for (Answers* answers : {&first_tokens_, &ends_}) {
    answers->binds = answers->were_late && predicted_s <= kStandingS;
    answers->were_late = false;
  }
}

double Shedder::longest_step_s(const FleetLoad& load) const {
  return std::max(kDecodingShare * to_seconds(settings_.token), 3 * load.idle_step_s);
}

double Shedder::fullness(const Count& ahead, bool is_stream, const FleetLoad& load) const {
  const double share = all_.open == 0 ? 0 : static_cast<double>(ahead.open) / all_.open;
  const double wait_s = predicted_wait_s(ahead, load) - (1 - share) * load.backlog_s;

  return std::max({wait_s / to_seconds(settings_.wait), share * load.step_s / longest_step_s(load),
                   load.slots != 0 ? ahead.open / (1.25 * load.slots + 1) : 0,
                   ends_.binds ? ahead.open / ends_.limit() : 0,
                   first_tokens_.binds && is_stream ? ahead.waiting / first_tokens_.limit() : 0});
}

bool Shedder::should_refuse(const Request& request, double prefill_s, double blame, const FleetLoad& load) {
  // A request meets only those of its own priority and above, so the lowest are the first to find no room.
  Count ahead;
  for (auto each = by_priority_.begin(); each != by_priority_.end() && each->first <= request.priority; ++each) {
    const Count& count = each->second;
    ahead = {ahead.open + count.open, ahead.waiting + count.waiting, ahead.queued_s + count.queued_s};
  }
  ahead = {static_cast<std::int32_t>(blame * ahead.open), static_cast<std::int32_t>(blame * ahead.waiting),
           blame * ahead.queued_s};
  usual_prefill_s_ += 0.02 * (prefill_s - usual_prefill_s_);
  if (load.has_idle) return false;
  if (std::max(predicted_wait_s(ahead, load), measured_wait_s(ahead)) > to_seconds(request.deadline)) return true;
  const double room = 1 + kRoomForShort * (0.5 - prefill_s / (prefill_s + usual_prefill_s_ + 1e-9));
  return is_shedding_ && fullness(ahead, request.streamed, load) >= room;
}

// The time to serve the present excess, and those who were refused in the last second and will be back first.
Duration Shedder::refuse(const FleetLoad& load, Time now) {
  ++refusals_;
  last_refusal_ = now;
  const double wait_s = std::max(predicted_wait_s(all_, load), measured_wait_s(all_));
  const double per_s = ends_.faded.count / ends_.faded_s;
  return from_seconds(std::clamp(wait_s + (per_s > 0 ? refusals_per_s_ / per_s : 0), 1.0, kLongestRetryAfterS));
}

Shedder& Shedders::of(std::string_view model, const SheddingSettings& settings) {
  if (const auto found = by_model_.find(model); found != by_model_.end()) return *found->second;
  // A worker whose models are unknown takes any name that a client sends.
  if (by_model_.size() > 2 * swept_at_ + 1024) {
    std::erase_if(by_model_, [](const auto& entry) { return entry.second.use_count() == 1; });
    swept_at_ = by_model_.size();
  }
  return *by_model_.emplace(model, std::make_shared<Shedder>(settings)).first->second;
}

}  // namespace kvroute
