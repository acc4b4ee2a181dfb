#include "registry/estimates/cache_correction.hpp"

#include <algorithm>

namespace kvroute {
namespace {

constexpr double kLargestFactor = 16;
constexpr unsigned kFewestWitnesses = 3;
// An engine orders its blocks a little differently than we do, so depths this close count as equal.
constexpr double kSameDepth = 0.9;
// The most that one step takes off.
constexpr double kLargestFall = 1.8;
constexpr double kSmallestStep = 0.02;

}  // namespace

void CacheCorrection::note_prompt(double size) { largest_prompt_ = std::max(largest_prompt_, size); }

// Under eviction, deep prefixes miss and shallow ones hit. Misses at any depth have another cause: the engine renders
// something that we did not see, or its reports are wrong.
bool CacheCorrection::eviction_explains(double depth) const {
  if (depth * kSameDepth <= largest_prompt_) return false;
  double deepest_hit = largest_prompt_;
  for (const Lookup& lookup : lookups_.all()) deepest_hit = std::max(deepest_hit, lookup.was_hit ? lookup.depth : 0);
  unsigned deep_misses = 0, contradictions = 0;
  for (const Lookup& lookup : lookups_.all()) {
    const bool is_deep = lookup.depth >= depth * kSameDepth;
    const bool should_have_hit = lookup.depth * kSameDepth <= largest_prompt_ || lookup.depth < deepest_hit / 2;
    if (lookup.was_hit ? is_deep : should_have_hit) {
      ++contradictions;
    } else if (is_deep) {
      ++deep_misses;
    }
  }
  return deep_misses >= kFewestWitnesses && deep_misses > 3 * contradictions;
}

double CacheCorrection::observe(Lookup lookup, double predicted_with, double smallest_factor) {
  lookups_.add(lookup);
  if (lookup.was_hit || !eviction_explains(lookup.depth)) return 1;
  // The misses that have caused one step are still in the window, and cannot carry the next alone.
  if (++misses_since_step_ < 2) return 1;
  misses_since_step_ = 0;
  const double target = std::clamp(lookup.depth, predicted_with / kLargestFall, predicted_with / (1 + step_));
  return move_to(std::min(factor_, target), -1, smallest_factor);
}

// A worker that also claims hits on prompts that it was never sent says nothing of its size by them.
bool CacheCorrection::evicted_hits_stand_out(Api api) const {
  struct {
    double hits = 0, all = 0;
  } evicted, unsent;
  for (const Remainder& remainder : remainders_.all()) {
    if (remainder.api != api) continue;
    auto& count = remainder.was_evicted ? evicted : unsent;
    count.hits += remainder.was_hit ? 1 : 0;
    ++count.all;
  }
  return evicted.hits / evicted.all > 2 * (unsent.hits + 1) / (unsent.all + 2);
}

double CacheCorrection::observe(Remainder remainder, double predicted_with, bool is_engines_size) {
  remainders_.add(remainder);
  if (!remainder.was_evicted || !remainder.was_hit || !evicted_hits_stand_out(remainder.api)) return 1;
  // A prefix at the very edge of the cache can surprise us even if the size is right.
  if (is_engines_size && direction_ == 0) step_ = kSmallestStep;
  return move_to(std::max(factor_, predicted_with * (1 + step_)), 1, 0);
}

void CacheCorrection::scale(double change, double smallest_factor) {
  factor_ = std::clamp(factor_ * change, smallest_factor, kLargestFactor);
}

double CacheCorrection::move_to(double factor, int direction, double smallest_factor) {
  const double before = factor_;
  if (factor == before) return 1;
  scale(factor / before, smallest_factor);
  step_ = std::clamp(step_ * (direction == -direction_ ? 0.5 : 1.2), kSmallestStep, 0.3);
  direction_ = direction;
  return factor_ / before;
}

}  // namespace kvroute
