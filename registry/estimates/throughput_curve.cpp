#include "registry/estimates/throughput_curve.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace kvroute {
namespace {

// Of the throughput with twice the requests or more.
constexpr double kFull = 0.92, kBusy = 0.66;
constexpr double kFewestAbove = 4;
// A level is the mean of so many samples, and counts as evidence for so many rounds of requests.
constexpr double kRemembered = 32;

std::size_t level_of(std::uint32_t open) {
  return open <= 4 ? open - 1 : static_cast<std::size_t>(std::ceil(2 * std::log2(open))) - 1;
}

// The most open requests at a level.
std::uint32_t top_of(std::size_t level) {
  return level < 4 ? level + 1 : static_cast<std::uint32_t>(std::exp2(static_cast<double>(level + 1) / 2));
}

}  // namespace

void ThroughputCurve::add(const Sample& sample, std::size_t workers) {
  if (!(sample.seconds > 0)) return;
  Level& level = levels_.at(std::min(level_of(sample.open), levels_.size() - 1));
  const double kept = 1 - 1 / kRemembered;
  ++samples_;
  if (samples_ > level.fresh_until) level = {};
  level = {kept * level.samples + 1, kept * level.work + sample.work, kept * level.seconds + sample.seconds,
           samples_ + static_cast<std::uint64_t>(kRemembered) * workers * sample.open};
  find_limits();
}

void ThroughputCurve::find_limits() {
  full_ = busy_ = {};
  most_seen_ = 1;
  Level fresh, all;  // The sums of the levels with twice the requests or more.
  for (std::size_t i = levels_.size(), joined = i; i-- > 0;) {
    const Level& own = levels_[i];
    if (own.samples == 0) continue;
    const std::uint32_t open = top_of(i);
    if (samples_ <= own.fresh_until) most_seen_ = std::max(most_seen_, open);
    while (joined > level_of(2 * open)) {
      const Level& next = levels_[--joined];
      all += next;
      if (samples_ <= next.fresh_until) fresh += next;
    }
    const bool is_due = std::round(fresh.samples) < kFewestAbove;
    const Level& above = is_due ? all : fresh;
    if (std::round(above.samples) < kFewestAbove) continue;
    is_tried_ = true;
    const double share = own.work / own.seconds / (above.work / above.seconds);
    // Below a level at which more requests still help, only chance can make it seem that they do not.
    if (share < kBusy && std::round(own.samples) >= kFewestAbove) return;
    if (share >= kBusy) busy_ = {open, is_due};
    if (share >= kFull) full_ = busy_;
  }
}

// One worker in four checks a limit at a time, so that the others stay quick.
std::optional<std::uint32_t> ThroughputCurve::for_worker(Limit limit, std::uint32_t slot) const {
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

std::optional<ThroughputCurve::Sample> Passage::end(Unanswered& worker, Time now) {
  const Unanswered met = std::exchange(met_, {});
  if (met.requests == 0) return std::nullopt;
  worker = {worker.requests - 1, worker.work - work_, now};
  if (3 * (began_ - met.since) > now - began_) return std::nullopt;
  return ThroughputCurve::Sample{met.requests, met.work, to_seconds(now - met.since)};
}

}  // namespace kvroute
