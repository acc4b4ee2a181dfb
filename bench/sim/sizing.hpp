// Finds the fewest workers that meet some goals with no request refused, and how sure that number is.
#pragma once

#include "bench/report/objective.hpp"
#include "bench/sim/trials.hpp"

namespace kvroute::bench {

// A closed loop is first run for at least this long, since its users' caches take a while to fill.
inline constexpr double kShortestSizingS = 3600;

struct Sizing {
  Setting setting;  // Its number of workers does not count.
  Contender contender;
  std::vector<Objective> objectives;
  std::size_t max_workers = 1024;
  std::function<void(std::size_t done, std::size_t total)> progress;
};

// Of a number of workers. Nothing stands for more than any fleet that was tried.
struct WorkerRange {
  std::optional<std::size_t> least, most;
};

struct Sized {
  std::optional<std::size_t> workers;  // For the mean of the seeds. Nothing if no fleet will do.
  std::size_t largest_tried = 0;
  bool is_settled = false;
  WorkerRange over_seeds, over_error;
  std::optional<Roles> split;  // The best one, if there can be one.
  bool does_split_meet_goals = false;
  double link_gb_per_s = 0;
  // A row for each fleet, with the mean of the seeds. The curve has each seed's figures.
  Comparison comparison;
};

Sized find_size(const Demand& demand, const Catalog& catalog, const Sizing& sizing);

}  // namespace kvroute::bench
