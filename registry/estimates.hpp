// What the router works out for itself. Each estimate stays inside a stated range, whatever a worker sends.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "registry/time.hpp"

namespace kvroute {

// The ratio of two sums in which older samples fade.
class FadingRatio {
 public:
  void add(double numerator, double denominator);
  // Nothing until there are three samples.
  std::optional<double> value() const;

 private:
  double numerator_ = 0;
  double denominator_ = 0;
  int samples_ = 0;
};

// A worker's real prefill time, over the time that its costs predict. From 1/50 to 200.
class CostCorrection {
 public:
  void observe(double observed_s, double predicted_s);
  // Whether it goes by samples of its own.
  bool is_own() const { return ratio_.value().has_value(); }
  // Whether there has been a sample since the last call.
  bool take_news() { return std::exchange(has_news_, false); }
  void assume(double factor) { factor_ = is_own() ? factor_ : factor; }
  // Forgets its samples, and goes by `factor` until it has new ones.
  void start_over(double factor) {
    ratio_ = {};
    factor_ = factor;
  }
  double factor() const { return factor_; }

 private:
  FadingRatio ratio_;
  bool has_news_ = false;
  double factor_ = 1;
};

// A worker's real cache size, over the stated one. From 1/1000 to 16. It falls when the worker lacked a prefix that we
// thought it had, and rises when it had one that we had evicted, in steps that shrink as the two alternate.
class CacheCorrection {
 public:
  // `held` is the factor that the wrong prediction was made with, so a burst of them counts once. Returns the change.
  double was_too_large(double held) { return move_to(std::min(factor_, held / (1 + step_)), -1); }
  double was_too_small(double held) { return move_to(std::max(factor_, held * (1 + step_)), 1); }
  void scale(double change);
  double factor() const { return factor_; }

 private:
  double move_to(double factor, int direction);

  double factor_ = 1;
  double step_ = 0.15;
  int direction_ = 0;
};

// The bytes in a token, by model. From 0.5 to 16.
class TokenSizes {
 public:
  static constexpr double kDefault = 4;

  void observe(std::string_view model, double bytes, double tokens);
  std::optional<double> learned(std::string_view model) const;

 private:
  static constexpr std::size_t kMaxModels = 1024;
  std::map<std::string, FadingRatio, std::less<>> models_;
};

// The adapters that a worker probably has loaded, most recent first.
class ResidentAdapters {
 public:
  void use(std::string_view adapter);
  // The engine's own word: those that are running now, and how many it can hold.
  void report(const std::vector<std::string>& running, std::size_t slots);
  bool contains(std::string_view adapter) const { return std::ranges::find(names_, adapter) != names_.end(); }
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::size_t slots_ = 4;
  std::vector<std::string> names_;
};

// Load on a worker that is not ours: what its engine reported, less what we had booked at the time. Our own bookings
// are always current, so a reading that has aged cannot draw a herd, and after a while it counts for nothing.
struct ForeignLoad {
  std::uint32_t requests = 0;
  std::uint32_t waiting = 0;
  std::uint64_t tokens = 0;
  Time fresh_until;

  ForeignLoad at(Time now) const { return now <= fresh_until ? *this : ForeignLoad(); }
};

}  // namespace kvroute
