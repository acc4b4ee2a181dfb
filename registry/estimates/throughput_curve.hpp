#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/time.hpp"

namespace kvroute {

// What one worker has yet to answer.
struct Unanswered {
  std::uint32_t requests = 0;
  double work = 0;
  Time since;  // Its last answer, or when it was given a request after it had had none.
};

// How much a model's workers get done, against the number of requests that each has open. Where twice the requests get
// no more done, the further ones only wait. That is the *limit*, and it is the only evidence that an engine queues. A
// worker whose latency overlaps freely has none, however slow it is.
//
// Holding requests at a limit measures just that point again, so a wrong one does not last. The evidence from above the
// limit ages meanwhile, and some workers are then given twice as many to renew it.
class ThroughputCurve {
 public:
  struct Sample {
    std::uint32_t open = 1;  // On its worker when it was placed, itself included.
    double work = 0;         // Of those, in any unit.
    double seconds = 0;      // Until its answer. Work over this is the throughput, by Little's law.
  };

  // `workers` says how many samples one round of requests gives.
  void add(const Sample& sample, std::size_t workers);

  // The fewest open requests that keep a worker fully at work; nothing if more have always got more done.
  std::optional<std::uint32_t> limit() const { return full_.open; }
  // The same for the worker in this slot, which may be given more, to check it.
  std::optional<std::uint32_t> full_at(std::uint32_t slot) const { return for_worker(full_, slot); }
  // Likewise, those that get most of its throughput. A worker that `is_said_to_queue` begins with 1.
  std::optional<std::uint32_t> busy_at(std::uint32_t slot, bool is_said_to_queue) const {
    return for_worker(is_tried_ || !is_said_to_queue ? busy_ : Limit{1, true}, slot);
  }
  // Twice the most that have lately been seen open; nothing until there have been samples enough to tell a limit.
  std::optional<std::uint32_t> next_to_try() const { return is_tried_ ? std::optional(2 * most_seen_) : std::nullopt; }

 private:
  // Each level has √2 times the requests of the one before. Older samples fade from its sums.
  struct Level {
    double samples = 0, work = 0, seconds = 0;
    std::uint64_t fresh_until = 0;  // A count of samples.

    void operator+=(const Level& other) {
      *this = {samples + other.samples, work + other.work, seconds + other.seconds};
    }
  };

  struct Limit {
    std::optional<std::uint32_t> open;
    bool is_due = false;  // To be checked, since the evidence from above it is old.
  };

  std::optional<std::uint32_t> for_worker(Limit limit, std::uint32_t slot) const;
  void find_limits();

  std::array<Level, 26> levels_;
  std::uint64_t samples_ = 0;
  Limit full_, busy_;
  std::uint32_t most_seen_ = 1;
  bool is_tried_ = false;
};

// One request's way to an answer from its worker, which gives a sample.
class Passage {
 public:
  Passage() = default;
  Passage(Unanswered& worker, double work, Time now);

  // Call it when the request has its answer or has ended, whichever is first. It gives nothing a second time, or if
  // those ahead were nearly done when it came, since it has then not tried whether they overlap.
  std::optional<ThroughputCurve::Sample> end(Unanswered& worker, Time now);

 private:
  Unanswered met_;  // Itself included.
  double work_ = 0;
  Time began_;
};

}  // namespace kvroute
