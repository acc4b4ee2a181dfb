#pragma once

#include <optional>
#include <utility>

#include "registry/estimates/recent_samples.hpp"

namespace kvroute {

// What a worker's first tokens have shown of its costs. The time to a first token is taken to be
//
//     factor × the prefill time that its stated costs predict  +  prompt_s × all of the prompt's tokens,
//
// where the second term is rendering and tokenizing, which an engine repeats even for a cached prompt. Prompts that
// were mostly computed teach the first term, and prompts that were mostly cached teach the second. Each kind has a
// window of its own, so a long run of warm turns does not push out what the cold ones showed.
class CostCorrection {
 public:
  struct Sample {
    double observed_s;
    double predicted_s;    // Of the prefill; 0 if `observed_s` leaves the prefill out.
    double prompt_tokens;  // 0 if `observed_s` is the prefill alone.
  };

  explicit CostCorrection(double factor = 1, std::optional<double> prompt_s = {})
      : factor_(factor), prompt_s_(prompt_s) {}

  // `stated_prompt_s` stands in until the second term has been learned.
  void observe_prefill(const Sample& sample, double stated_prompt_s);
  void observe_prompt(const Sample& sample, double stated_prompt_s);

  // From 1/50 to 200.
  double factor() const { return factor_; }
  // Up to 100 µs. Nothing while it is unknown.
  std::optional<double> prompt_s() const { return prompt_s_; }

  bool has_prefills() const { return prefills_.added() >= kFewestSamples; }
  // How many of the two terms go by samples of its own.
  int measured_terms() const { return (has_prefills() ? 1 : 0) + (has_prompts() ? 1 : 0); }
  // Takes from a worker that is like this one whatever has not been measured here.
  void assume(const CostCorrection& measured);
  // Goes by `factor` if its own samples are within a quarter or so of that. Workers that are alike then look alike,
  // where the samples' noise would make one of them everybody's favourite.
  bool adopt_if_close(double factor);
  // Whether there has been a sample since the last call.
  bool take_was_sampled() { return std::exchange(was_sampled_, false); }

 private:
  static constexpr std::size_t kFewestSamples = 3;

  bool has_prompts() const { return prompts_.added() >= kFewestSamples; }
  void fit_factor(double prompt_s);
  void fit_prompt_cost();

  double factor_;
  double measured_factor_ = 0;
  std::optional<double> prompt_s_;
  bool was_sampled_ = false;
  RecentSamples<Sample, 32> prefills_;
  RecentSamples<Sample, 16> prompts_;
};

}  // namespace kvroute
