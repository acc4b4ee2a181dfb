#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace kvroute::bench {

// What happened to one request.
struct Sample {
  bool served = false;
  bool refused = false;             // With 429, for good.
  std::uint32_t tries_refused = 0;  // In a closed loop, where it is sent again.
  double arrival_s = 0;
  double first_token_s = 0;
  double finish_s = 0;
  double longest_gap_s = 0;  // Between two events of a live stream.
  std::uint32_t input_tokens = 0;
  std::uint32_t output_tokens = 0;
  std::optional<std::uint32_t> cached_tokens;
  std::optional<std::uint32_t> worker;

  // To the sizes and times of the sessions, from a run that was smaller and faster.
  void scale_back(double shrink, double speed) {
    for (double* time : {&arrival_s, &first_token_s, &finish_s}) *time *= speed;
    output_tokens = static_cast<std::uint32_t>((std::max(output_tokens, 1U) - 1) * shrink) + 1;
  }
};

// Percentiles are by nearest rank.
struct Distribution {
  double mean = 0, p50 = 0, p90 = 0, p99 = 0, max = 0;
};

struct Goal {
  double ttft_s = 3;
  double token_s = 0.1;
};

inline constexpr double kAgentsGoalTtftS = 5;

struct Summary {
  std::string strategy;
  std::size_t requests = 0;  // Measured ones; the first fifth is warm-up.
  std::size_t failed = 0;
  std::size_t refused = 0;        // Of those.
  std::size_t tries_refused = 0;  // In the whole of a closed loop.
  std::size_t waiting = 0;        // The turns that had no first token when it ended.
  std::optional<double> hit_rate;
  double goodput = 0;
  std::optional<double> turns_per_s, good_per_s;  // Of a closed loop.
  Distribution reply_ms;                          // From a request's arrival to its last token.
  Distribution ttft_ms;
  Distribution tpot_ms;               // The mean is over tokens, and the rest over requests.
  std::optional<double> imbalance;    // The busiest worker's computed prompt tokens, over the mean.
  std::vector<double> ttft_curve_ms;  // At kCurvePerMille.
  std::uint64_t reuses_denied = 0;
  std::uint64_t strategy_faults = 0;  // Errors and invalid answers, for which the host fell back.
  std::optional<double> decision_us;  // Real time in the routing core, per request.
  std::optional<double> capacity;
  bool capacity_is_floor = false;  // Every load that was tried met the goal.

  std::vector<Summary> tenants;  // Each has its tenant's name for a strategy.
  std::set<std::string> notes;   // On what the run has lacked.

  double failed_share() const {
    return requests == 0 ? 0 : static_cast<double>(failed) / static_cast<double>(requests);
  }
  bool served_any() const { return failed < requests; }
};

// Finer towards the tail, where strategies differ most.
inline constexpr std::array<std::size_t, 17> kCurvePerMille = {10,  100, 200, 300, 400, 500, 600, 700, 800,
                                                               850, 900, 950, 970, 980, 990, 995, 999};

// The mean of several runs of one strategy, but the largest of their maxima.
Summary average(std::span<const Summary> runs);

// `samples` are in order of arrival.
Summary summarize(std::string strategy, std::span<const Sample> samples, std::size_t workers, Goal goal = {});

// For a closed loop that ran for `run_s`: the turns that ended in its last three quarters. Those that are still waiting
// count in the times, with their wait so far, or else holding a turn for ever would look quick.
Summary summarize_turns(std::string strategy, std::span<const Sample> samples, std::size_t workers, Goal goal,
                        double run_s);

}  // namespace kvroute::bench
