#pragma once

#include "bench/report/report.hpp"
#include "bench/sim/runs.hpp"

namespace kvroute::bench {

// Of a load: enough to send a run down another path, and too little to change what it measures.
inline constexpr double kRepeatStep = 0.002;

struct Contender {
  std::string label;
  std::optional<StrategyChoice> strategy;  // Nothing for those of the config.
};

// Every contender in every setting.
struct Experiment {
  std::vector<Setting> settings;
  std::vector<Contender> contenders;
  std::uint64_t seed = 1;
  std::size_t repeats = 1;  // Runs to average: at nearby loads, or in a closed loop with the next seeds.
  bool bounds = true;
  bool capacity = false;
  bool curves = false;
  std::size_t threads = 1;
  std::function<void(std::size_t done, std::size_t total)> progress;  // May be empty. Never two calls at once.
};

// The same figures for the same experiment, on any number of threads. Throws InputError.
Report run_experiment(const Workload& workload, const Catalog& catalog, const Experiment& experiment);

}  // namespace kvroute::bench
