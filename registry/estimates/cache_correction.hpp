#pragma once

#include "registry/estimates/recent_samples.hpp"
#include "registry/estimates/usage.hpp"

namespace kvroute {

// A worker's real cache size, over the stated one: from 1/1000 to 16. It falls when the worker lacks prefixes that we
// thought it had, and rises when it has prefixes that we had evicted, in steps that shrink as the two alternate.
//
// A prefix's *depth* is the number of tokens that a least-recently-used cache must hold in order to still have it.
// Sizes and depths here are shares of the stated size.
class CacheCorrection {
 public:
  // What became of a prefix that we took for cached.
  struct Lookup {
    double depth;
    bool was_hit;
  };
  // What became of the rest of a prompt, which we did not take for cached.
  struct Remainder {
    Api api;
    bool was_evicted;  // By our account. Otherwise we never sent it there.
    bool was_hit;
  };

  // The cache has held a prompt of this size, so eviction cannot explain a miss at a smaller depth.
  void note_prompt(double size);
  // `predicted_with` is the factor at the time of the prediction, so that a burst of wrong ones counts once. Both
  // return the change of the factor, as a ratio.
  double observe(Lookup lookup, double predicted_with, double smallest_factor);
  double observe(Remainder remainder, double predicted_with, bool is_engines_size = false);

  void scale(double change, double smallest_factor);
  double factor() const { return factor_; }

 private:
  bool eviction_explains(double depth) const;
  bool evicted_hits_stand_out(Api api) const;
  double move_to(double factor, int direction, double smallest_factor);

  double factor_ = 1;
  double step_ = 0.15;
  int direction_ = 0;
  double largest_prompt_ = 0;
  unsigned misses_since_step_ = 0;
  RecentSamples<Lookup, 64> lookups_;
  RecentSamples<Remainder, 64> remainders_;
};

}  // namespace kvroute
