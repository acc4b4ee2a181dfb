#pragma once

#include "base/time.hpp"
#include "registry/estimates/cost_fit.hpp"

namespace kvroute {

// Running sums of what one worker has done. The difference of two readings is a CostSample.
class WorkMeter {
 public:
  struct Reading {
    Time at;
    // The router sees no steps, so these are as the costs predict them. They only weigh the next two.
    double steps = 0;
    double batch_steps = 0, context_steps = 0;
    double tokens = 0, pairs = 0;  // Prefilled.
    double doubtful_tokens = 0;    // Of this reading alone, as is the next.
    double queued_tokens = 0;
  };
  struct Batch {
    double requests = 0, tokens = 0;
  };

  // Call it before anything changes. `others` decode there too, and `prefill_s` of prefill is waiting.
  void advance(const CostModel& costs, Batch others, double prefill_s, double queued_tokens, Time now);
  void note_prefill(double tokens, double pairs) {
    sums_.tokens += tokens;
    sums_.pairs += pairs;
  }
  // Returns what end_decoding() wants back.
  double begin_decoding(double prompt_tokens);
  void end_decoding(double prompt_tokens, double began);

  const Reading& sums() const { return sums_; }
  // What the replies under way have probably added to their prompts.
  double written_tokens() const { return decoding_.requests * sums_.steps - began_; }

  // All but the steps, which the caller knows.
  static CostSample between(const Reading& from, const Reading& to);

 private:
  Reading sums_;
  Batch decoding_;    // With their prompts' tokens.
  double began_ = 0;  // The sum of the steps at which they began.
};

}  // namespace kvroute
