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
  // What the runs leave open: whether fewer would do, or whether these are enough.
  enum class Doubt { none, fewer, more };
  Doubt doubt = Doubt::more;
  std::uint64_t longest_request = 0, cache_tokens = 0;  // An engine refuses a request that its cache cannot hold.
  WorkerRange over_seeds, over_error;
  std::optional<Roles> split;  // The best one, if there can be one.
  bool does_split_meet_goals = false;
  double link_gb_per_s = 0;
  // A row for each fleet, with the mean of the seeds. The curve has each seed's figures.
  Comparison comparison;

  bool holds_every_request() const { return longest_request <= cache_tokens; }
};

Sized find_size(const Demand& demand, const Catalog& catalog, const Sizing& sizing);

}  // namespace kvroute::bench
