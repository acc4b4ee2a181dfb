#pragma once

#include <cstdint>
#include <optional>

#include "base/time.hpp"
#include "registry/estimates/cost_model.hpp"

namespace kvroute {

// Fits a worker's time for a token to the context that it has in flight, from its streams. A prefill's time says little
// of that: the one is bound by arithmetic, and the other by memory.
class DecodeFit {
 public:
  // The worker's running sums at one moment.
  struct Mark {
    Time at;
    double context_token_s = 0;
    double prefill_s = 0;
  };
  struct Line {
    double idle_s, per_context_token_s;
  };

  // Call it before the context changes.
  Mark advance(std::uint64_t context_tokens, Time now);
  void note_prefill(double seconds) { sums_.prefill_s += seconds; }
  // A stream has taken `steps` since `from`. A whole reply is of no use here, since its time includes any wait in the
  // engine.
  void observe(const Mark& from, std::uint32_t steps);

  // Nothing unless it has been measured, and is far from what `costs` say.
  std::optional<Line> line_unlike(const CostModel& costs) const;

 private:
  Mark sums_;
  // Of the samples, in which older ones fade: x is the context, and y the time.
  double count_ = 0, mean_x_ = 0, mean_y_ = 0, xx_ = 0, xy_ = 0, yy_ = 0;
  std::optional<Line> line_;
};

// The time that replies have lately taken for their tokens, over that of their decode steps alone. The rest has gone to
// other requests' prefills, or is the error of the costs.
class Pace {
 public:
  void note(double took_s, double steps_s) {
    took_s_ = kKept * took_s_ + took_s;
    steps_s_ = kKept * steps_s_ + steps_s;
  }
  // 0 before any reply has been timed.
  double token_s(double step_s) const { return steps_s_ > 0 ? step_s * took_s_ / steps_s_ : 0; }

 private:
  static constexpr double kKept = 0.98;
  double took_s_ = 0, steps_s_ = 0;
};

}  // namespace kvroute
