#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "base/time.hpp"

namespace kvroute {

// What one worker has yet to answer.
struct Unanswered {
  std::uint32_t requests = 0;
  double work = 0;
  Time since;            // Its last answer, or when it was given a request after it had had none.
  double abandoned = 0;  // The work that has ended with no answer, since it last had none.
};

// How much a model's workers get done, against the number of requests that each has open. Where twice the requests get
// no more done, the further ones only wait. That is the *limit*, and it is the only evidence that an engine queues. A
// worker whose latency overlaps freely has none, however slow it is.
//
// Workers that merely become slower show a limit too, since the same arrivals then make more open requests. Only an
// experiment tells them apart. Holding requests at a limit measures that point again, and some workers are given twice
// as many whenever the evidence from above is old or in doubt. Half the limit is tried too, unless it is known.
class ThroughputCurve {
 public:
  struct Sample {
    std::uint32_t open = 1;  // On its worker when it was placed, itself included.
    double work = 0;         // Of those, in any unit.
    double seconds = 0;      // Until its answer. Work over this is the throughput, by Little's law.
    Time began;
    bool was_first = false;  // None of those had its whole answer before this one had its own, or began to.
  };

  // `slot` is its worker's, and `workers` says how many samples one round of requests gives.
  void add(const Sample& sample, std::uint32_t slot, std::size_t workers);
  // From now on, only requests that are placed later can bear a limit out.
  void doubt(Time now);
  // Whether there are samples enough, and yet no limit that recent ones from both its sides bear out.
  bool is_in_doubt() const { return is_in_doubt_; }

  // The fewest open requests that keep a worker fully at work, or the half of them that is being tried; nothing if more
  // have always got more done.
  std::optional<std::uint32_t> limit() const { return full_.open; }
  // The same, if the requests beyond it also wait their turn. Replies of very unequal lengths can show a limit by
  // chance, but then a short one often passes all that came before it. An engine that batches shows one for long
  // prompts with short replies, but then a stream begins while those before it are still being written.
  std::optional<std::uint32_t> slots() const;
  // The limit, or twice as many on every other turn while it is being checked. That goes for all workers at once, since
  // a strategy would spread the further requests of one over the others.
  std::optional<std::uint32_t> full_at() const;
  // Those that get most of the throughput of the worker in this slot. One worker in four checks this at a time, so that
  // the others stay quick. One that `is_said_to_queue` begins with 1.
  std::optional<std::uint32_t> busy_at(std::uint32_t slot, bool is_said_to_queue) const;
  // Twice the most that have lately been seen open; nothing until there have been samples enough to tell a limit.
  std::optional<std::uint32_t> next_to_try() const { return is_tried_ ? std::optional(2 * most_seen_) : std::nullopt; }

 private:
  // Each level has √2 times the requests of the one before. Older samples fade from its sums.
  struct Level {
    double samples = 0, work = 0, seconds = 0;
    std::uint64_t last = 0;  // The number of its latest sample.
    bool is_doubted = false;
    double firsts = 0;  // Over their chance, so about 1 for each sample where all run at once.

    double throughput() const { return work / seconds; }
    bool is_enough() const;
    void operator+=(const Level& other) {
      *this = {samples + other.samples, work + other.work, seconds + other.seconds};
    }
  };

  struct Above {
    Level fresh, all;
  };

  struct Limit {
    std::optional<std::uint32_t> open;
    bool is_due = false;  // To be checked, since the evidence for it is old.

    bool is_borne_out() const { return open && !is_due; }
  };

  // For judging a limit of `open`.
  bool is_recent(const Level& level, std::uint32_t open) const;
  bool is_fresh(const Level& level, std::uint32_t open) const { return !level.is_doubted && is_recent(level, open); }
  // The sums of the nearest levels with twice the requests or more. Those far above may be from a slow spell. `known`
  // is the throughput at `open`, or 0.
  Above above(std::uint32_t open, double known) const;
  void find_limits();
  // The sample's work, without its worker's lead over the others. The quick workers answer first at each new level,
  // which would look like a throughput that keeps rising.
  double as_on_usual_worker(const Sample& sample, std::uint32_t slot, const Level& level);

  std::array<Level, 26> levels_;
  std::unordered_map<std::uint32_t, double> leads_;  // By slot. The logarithm of its speed over the usual.
  double scatter_ = 0;                               // The mean absolute deviation of the samples' logarithms.
  double shared_surprise_ = 0;                       // The mean of a round of samples.
  std::uint64_t samples_ = 0, samples_when_doubted_ = 0;
  std::size_t workers_ = 1;
  Time doubted_at_;
  Limit full_, busy_;
  std::uint32_t most_seen_ = 1;
  bool is_tried_ = false, is_in_doubt_ = false;
};

// One request's way to an answer from its worker, which gives a sample.
class Passage {
 public:
  Passage() = default;
  Passage(Unanswered& worker, double work, Time now);

  // Its answer is a stream, which has given its first token.
  void begin_answer(const Unanswered& worker) { began_first_ = worker.since == met_.since; }
  // Call it when the request has its answer or has ended, whichever is first. It gives nothing a second time, or if
  // those ahead were nearly done when it came, since it has then not tried whether they overlap. Nor does it if many
  // have left unanswered meanwhile, which would look like work done.
  std::optional<ThroughputCurve::Sample> end(Unanswered& worker, bool is_answered, Time now);

 private:
  Unanswered met_;  // Itself included.
  double work_ = 0;
  Time began_;
  bool began_first_ = false;
};

}  // namespace kvroute
