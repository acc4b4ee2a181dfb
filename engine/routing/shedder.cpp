#include "engine/routing/shedder.hpp"

namespace kvroute {
namespace {

// A period lasts for both of these, so that slow traffic is not judged by one or two requests.
constexpr std::chrono::milliseconds kShortestPeriod(500);
constexpr std::uint32_t kFewestArrivals = 8;
// Shedding begins when the open requests have risen by this share of the arrivals in so many periods in a row, and the
// excess is this many seconds of work. bench/overload.py checks that nothing is refused below capacity.
constexpr double kLeastGrowth = 0.1;
constexpr std::uint32_t kPeriodsOfGrowth = 4;
constexpr double kStandingExcessS = 2;
// An answer is late if it took this many times what it is allowed, and a second more.
constexpr double kLateFactor = 1.4, kLateS = 1;
constexpr std::chrono::seconds kCalmBeforeEnd(3);
constexpr double kAnswersRemembered = 64;
// With each answer, the quickest time that was seen rises by this factor, so that it follows a change of the traffic.
constexpr double kForgetting = 1.0001;
constexpr double kLongestRetryAfterS = 60;

}  // namespace

Shedder::Place& Shedder::Place::operator=(Place&& other) noexcept {
  leave();
  owner_ = std::move(other.owner_);
  std::tie(priority_, is_waiting_, prefill_s_, arrived_, began_) =
      std::tie(other.priority_, other.is_waiting_, other.prefill_s_, other.arrived_, other.began_);
  return *this;
}

void Shedder::Place::leave() {
  if (!owner_) return;
  const auto own = owner_->by_priority_.find(priority_);
  for (Count* count : {&owner_->all_, &own->second}) *count = {count->open - 1, count->waiting - (is_waiting_ ? 1 : 0)};
  if (own->second.open == 0 && priority_ != 0) owner_->by_priority_.erase(own);
  owner_.reset();
}

void Shedder::Place::first_token(Time now) {
  if (!owner_ || !std::exchange(is_waiting_, false)) return;
  --owner_->all_.waiting;
  --owner_->by_priority_.at(priority_).waiting;
  began_ = now;
  const double took_s = to_seconds(now - arrived_);
  owner_->least_wait_s_ = std::min(kForgetting * owner_->least_wait_s_, std::max(took_s - prefill_s_, 1e-3));
  owner_->first_tokens_.add(took_s, owner_->allowed_wait_s(*this));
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
  const double allowed_token_s = std::max(to_seconds(owner_->settings_.token), 2 * least_s);
  owner_->ends_.add(took_s, owner_->allowed_wait_s(*this) + tokens * allowed_token_s);
}

double Shedder::allowed_wait_s(const Place& place) const {
  return place.prefill_s_ + to_seconds(settings_.wait) + (place.began_ ? least_wait_s_ : 0);
}

void Shedder::Answers::add(double took_s, double allowed_s) {
  period = {period.count + 1, period.allowed_s + allowed_s, period.late_s + took_s - kLateFactor * allowed_s};
}

void Shedder::Answers::close_period(double seconds) {
  // What came before a pause of the traffic says little about what follows.
  const double kept = std::exp(-period.count / kAnswersRemembered - seconds / 60);
  faded = {kept * faded.count + period.count, kept * faded.allowed_s + period.allowed_s};
  faded_s = kept * faded_s + seconds;
  last_per_s = period.count / seconds;
  if (period.count != 0) were_late = period.late_s > kLateS * period.count;
  period = {};
}

double Shedder::excess_s(std::uint32_t count, const Answers& answers) {
  return answers.faded.count == 0 ? 0 : std::max(count - limit_of(answers), 0.0) / answers.per_s();
}

Shedder::Place Shedder::enter(const Request& request, Time arrived) {
  Place place;
  place.owner_ = shared_from_this();
  place.priority_ = request.priority;
  place.is_waiting_ = request.streamed;
  place.arrived_ = arrived;
  for (Count* count : {&all_, &by_priority_[request.priority]})
    *count = {count->open + 1, count->waiting + (request.streamed ? 1 : 0)};
  return place;
}

bool Shedder::note_arrival(Duration longest_queued, Time now) {
  const bool was_shedding = is_shedding_;
  // With nothing open, the time since the last request was no time of service.
  if (!period_began_ || (all_.open == 0 && now - *period_began_ > kCalmBeforeEnd)) {
    period_began_ = now;
    first_tokens_.period = ends_.period = {};
    first_tokens_.were_late = ends_.were_late = is_standing_ = false;
    arrivals_ = periods_grown_ = highest_open_ = 0;
  }
  is_shedding_ = is_shedding_ && now - last_refusal_ < kCalmBeforeEnd;
  if (++arrivals_ > kFewestArrivals && now - *period_began_ >= kShortestPeriod) close_period(longest_queued, now);
  return is_shedding_ && !was_shedding;
}

void Shedder::close_period(Duration longest_queued, Time now) {
  const double seconds = to_seconds(now - *std::exchange(period_began_, now));
  first_tokens_.close_period(seconds);
  ends_.close_period(seconds);
  refusals_per_s_ = std::exchange(refusals_, 0) / seconds;

  // A strategy that lets short prompts pass gives punctual first tokens, while long prompts wait in the queue.
  const bool do_streams_wait = first_tokens_.were_late || to_seconds(longest_queued) > kStandingExcessS;
  is_standing_ = (do_streams_wait && excess_s(all_.waiting, first_tokens_) > kStandingExcessS) ||
                 (ends_.were_late && excess_s(all_.open, ends_) > kStandingExcessS);

  // Clients that wait for their replies stop adding requests, and a burst ends. Only an overload keeps growing.
  const bool has_grown = all_.open >= highest_open_ + kLeastGrowth * std::exchange(arrivals_, 1);
  periods_grown_ = has_grown ? periods_grown_ + 1 : 0;
  highest_open_ = is_standing_ && !is_shedding_ ? std::max(highest_open_, all_.open) : all_.open;
  if (is_shedding_ || !is_standing_ || periods_grown_ < kPeriodsOfGrowth) return;
  is_shedding_ = true;
  last_refusal_ = now;
}

bool Shedder::should_refuse(const Request& request) const {
  if (!is_shedding_ && !is_standing_) return false;
  // A request meets only those of its own priority and above, so the lowest are the first to find no room.
  Count ahead;
  for (auto each = by_priority_.begin(); each != by_priority_.end() && each->first <= request.priority; ++each)
    ahead = {ahead.open + each->second.open, ahead.waiting + each->second.waiting};
  const double wait_s = request.streamed ? excess_s(ahead.waiting, first_tokens_) : excess_s(ahead.open, ends_);
  if (wait_s > to_seconds(request.deadline)) return true;
  return is_shedding_ && ((ends_.faded.count != 0 && ahead.open >= limit_of(ends_)) ||
                          (request.streamed && ahead.waiting >= limit_of(first_tokens_)));
}

// The time to serve the present excess, and those who were refused in the last second and will be back first.
Duration Shedder::refuse(Time now) {
  ++refusals_;
  last_refusal_ = now;
  const double excess = std::max(excess_s(all_.waiting, first_tokens_), excess_s(all_.open, ends_));
  const double per_s = std::max({first_tokens_.per_s(), ends_.per_s(), 1e-3});
  return from_seconds(std::clamp(excess + refusals_per_s_ / per_s, 1.0, kLongestRetryAfterS));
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
