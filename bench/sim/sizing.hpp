#pragma once

#include "bench/sim/experiment.hpp"
#include "bench/sim/objective.hpp"

namespace kvroute::bench {

struct Sizing {
  Setting setting;  // Its number of workers does not count.
  Contender contender;
  std::vector<Objective> objectives;
  std::size_t max_workers = 1024;
  std::uint64_t seed = 1;
  std::size_t repeats = 1;
};

struct Sized {
  Report report;
  bool is_met = false;
};

// Finds the fewest workers that meet every objective with no request refused, whole and split into prefill and decode.
Sized find_size(const Workload& workload, const Catalog& catalog, const Sizing& sizing);

}  // namespace kvroute::bench
