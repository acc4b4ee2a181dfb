#include "registry/estimates/throughput_curve.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <tuple>
#include <utility>

namespace kvroute {
namespace {

// Of the throughput with twice the requests or more.
constexpr double kFull = 0.92, kBusy = 0.66, kNearlyFull = (kFull + kBusy) / 2;
constexpr double kFewestAbove = 4;
// Requests that are sent together can reach even a queue in the wrong order.
constexpr double kOutOfOrder = 0.15;
// A level is the mean of so many samples, and counts as evidence for so many rounds of requests.
constexpr double kRemembered = 32;
// A worker's lead must be known before an overload has passed many levels. Two standard deviations of a lead from so
// many samples are this share of their scatter.
constexpr double kLeadSamples = 8, kChanceLead = 0.7;

std::size_t level_of(std::uint32_t open) {
  return open <= 4 ? open - 1 : static_cast<std::size_t>(std::ceil(2 * std::log2(open))) - 1;
}

// The most open requests at a level.
std::uint32_t top_of(std::size_t level) {
  return level < 4 ? level + 1 : static_cast<std::uint32_t>(std::exp2(static_cast<double>(level + 1) / 2));
}

}  // namespace

void ThroughputCurve::add(const Sample& sample, std::uint32_t slot, std::size_t workers) {
  if (!(sample.seconds > 0 && sample.work > 0)) return;
  Level& level = levels_.at(std::min(level_of(sample.open), levels_.size() - 1));
  const double kept = 1 - 1 / kRemembered;
  ++samples_;
  workers_ = workers;
  const double work = as_on_usual_worker(sample, slot, level);
  const bool is_doubted = sample.began < doubted_at_;
  if (is_doubted && !level.is_doubted) return;
  if (level.is_doubted != is_doubted || !is_recent(level, (sample.open + 1) / 2)) level = {};
  level = {kept * level.samples + 1,
           kept * level.work + work,
           kept * level.seconds + sample.seconds,
           samples_,
           is_doubted,
           kept * level.firsts + (sample.was_first ? sample.open : 0)};
  find_limits();
}

double ThroughputCurve::as_on_usual_worker(const Sample& sample, std::uint32_t slot, const Level& level) {
  double& lead = leads_[slot];
  if (level.samples != 0) {
    const double surprise = std::log(sample.work / sample.seconds / level.throughput()) - lead;
    // What all workers show alike belongs to the curve. So the leads add up to nothing, and a lone worker has none.
    shared_surprise_ += (surprise - shared_surprise_) / static_cast<double>(std::min(leads_.size(), workers_));
    lead += (surprise - shared_surprise_) / kLeadSamples;
    scatter_ += (std::fabs(surprise - shared_surprise_) - scatter_) / kRemembered;
  }
  // Among equal workers, a lead is only noise.
  return sample.work / std::exp(lead - std::clamp(lead, -kChanceLead * scatter_, kChanceLead * scatter_));
}

void ThroughputCurve::doubt(Time now) {
  std::tie(doubted_at_, samples_when_doubted_) = std::tie(now, samples_);
  for (Level& level : levels_) level.is_doubted = true;
  find_limits();
}

bool ThroughputCurve::is_recent(const Level& level, std::uint32_t open) const {
  return samples_ - level.last <= static_cast<std::uint64_t>(kRemembered) * workers_ * open;
}

bool ThroughputCurve::Level::is_enough() const { return std::round(samples) >= kFewestAbove; }

ThroughputCurve::Above ThroughputCurve::above(std::uint32_t open, double known) const {
  Above sums;
  for (std::size_t i = level_of(2 * open); i < levels_.size(); ++i) {
    const Level& level = levels_[i];
    if (level.samples == 0) continue;
    // More requests do not halve the throughput, so such a level is left from a slow spell.
    if (!is_fresh(level, open) && 2 * level.throughput() < known) continue;
    // By its samples and not by their seconds, or a slow level would outweigh the others.
    const Level weighed{level.samples, level.samples * level.throughput(), level.samples};
    if (2 * sums.all.samples < kRemembered) sums.all += weighed;
    if (2 * sums.fresh.samples < kRemembered && is_fresh(level, open)) sums.fresh += weighed;
  }
  return sums;
}

void ThroughputCurve::find_limits() {
  const std::optional<std::uint32_t> former = full_.open;
  full_ = busy_ = {};
  most_seen_ = 1;
  bool is_busy_fresh = false, has_fallen_short = false;
  double at_limit = 0;  // The throughput at the lowest limit so far, if that is well known.
  for (std::size_t i = levels_.size(); i-- > 0;) {
    const Level& own = levels_[i];
    const std::uint32_t open = top_of(i);
    // A steep rise passes levels by, and the limit may be among them.
    if (own.samples == 0 && full_.is_borne_out() && !has_fallen_short && full_.open.value_or(0) / 2 == open)
      full_ = {open, true};
    if (own.samples == 0) continue;
    if (is_recent(own, open)) most_seen_ = std::max(most_seen_, open);
    const bool is_known = is_fresh(own, open) && own.is_enough();
    const auto [fresh, all] = above(open, is_known ? own.throughput() : 0);
    const Level& evidence = fresh.is_enough() ? fresh : all;
    // The levels above have few samples while they are being measured anew, which disproves nothing.
    if (!evidence.is_enough() && fresh.samples != 0 && open == former) full_ = {open, true};
    if (!evidence.is_enough()) continue;
    is_tried_ = true;
    const double share = own.throughput() / evidence.throughput();
    // Below a level at which more requests still help, only chance can make it seem that they do not.
    if (share < kBusy && own.is_enough()) {
      // A limit from other times than this level says nothing of these, so the search goes on from here.
      if (busy_.open && is_known && !is_busy_fresh && fresh.is_enough()) {
        full_ = busy_ = {};
        most_seen_ = open;
      }
      break;
    }
    if (share < kBusy) continue;
    is_busy_fresh = is_fresh(own, open);
    busy_ = {open, !is_busy_fresh || !fresh.is_enough()};
    // A level in doubt gets the benefit of it, since only a hold there would measure it again.
    // Answers that come in waves can make the levels above read low, so it must also come near the limit so far.
    const bool is_full = share >= (own.is_doubted ? kNearlyFull : kFull) && own.throughput() >= kNearlyFull * at_limit;
    has_fallen_short = !is_full && (has_fallen_short || is_known);
    if (is_full) full_ = busy_;
    if (is_full && is_known) at_limit = own.throughput();
  }
  is_in_doubt_ = is_tried_ && !busy_.is_borne_out() && !full_.is_borne_out();
  // A steep rise also makes levels read low, and only a hold there would measure them again.
  const std::uint32_t half = full_.open.value_or(0) / 2;
  if (half != 0 && !full_.is_due && !has_fallen_short && levels_.at(level_of(half)).is_doubted) full_ = {half, true};
}

std::optional<std::uint32_t> ThroughputCurve::slots() const {
  if (!full_.open) return std::nullopt;
  double samples = 0, firsts = 0;
  for (const Level& level : std::span(levels_).subspan(level_of(*full_.open) + 1)) {
    samples += level.samples;
    firsts += level.firsts;
  }
  return firsts < kOutOfOrder * samples ? full_.open : std::nullopt;
}

std::optional<std::uint32_t> ThroughputCurve::full_at() const {
  if (!full_.open || !full_.is_due) return full_.open;
  const std::uint64_t turn = (samples_ - samples_when_doubted_) / (4 * workers_ * *full_.open);
  return (turn % 2 == 0 ? 2 : 1) * *full_.open;
}

std::optional<std::uint32_t> ThroughputCurve::busy_at(std::uint32_t slot, bool is_said_to_queue) const {
  const Limit limit = is_tried_ || !is_said_to_queue ? busy_ : Limit{1, true};
  if (!limit.open || !limit.is_due) return limit.open;
  const std::uint64_t turn = samples_ / (std::uint64_t{4} * *limit.open);
  return ((slot + turn) % 4 == 3 ? 2 : 1) * *limit.open;
}

Passage::Passage(Unanswered& worker, double work, Time now) : work_(work), began_(now) {
  if (worker.requests == 0) worker = {.since = now};
  ++worker.requests;
  worker.work += work;
  met_ = worker;
}

std::optional<ThroughputCurve::Sample> Passage::end(Unanswered& worker, bool is_answered, Time now) {
  const Unanswered met = std::exchange(met_, {});
  if (met.requests == 0) return std::nullopt;
  const bool was_first = began_first_ || worker.since == met.since;
  worker = {worker.requests - 1, worker.work - work_, now, worker.abandoned + (is_answered ? 0 : work_)};
  if (!is_answered || 4 * (worker.abandoned - met.abandoned) > met.work) return std::nullopt;
  if (3 * (began_ - met.since) > now - began_) return std::nullopt;
  return ThroughputCurve::Sample{met.requests, met.work, to_seconds(now - met.since), began_, was_first};
}

}  // namespace kvroute
