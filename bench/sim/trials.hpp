#pragma once

#include <future>
#include <mutex>
#include <semaphore>

#include "bench/sim/experiment.hpp"

namespace kvroute::bench {

// The traffic that a fleet is sized for.
struct Demand {
  // For a seed, at so many times its first length.
  std::function<std::shared_ptr<const Workload>(std::uint64_t seed, std::size_t stretch)> workload;
  bool is_fixed = false;  // It is a trace, which is played whole. Its seeds are nearby loads.
  std::uint64_t first_seed = 1;
  std::size_t seeds = 4;
};

struct Roles {
  std::size_t workers = 0;
  std::size_t prefill = 0;  // Of those.

  auto operator<=>(const Roles&) const = default;
  std::string name() const;
};

// Runs of one kind of worker, each of which is made once. Thread: any.
class Trials {
 public:
  struct Trial {
    Roles fleet;
    std::size_t stretch = 1;
    std::size_t seed = 0;  // Counted from the first.
    double slowness = 1;   // Of the workers, against their profile.

    auto operator<=>(const Trial&) const = default;
  };

  // The setting's number of workers does not count.
  Trials(const Demand& demand, const Catalog& catalog, Setting setting, Contender contender);

  const Comparison& run(const Trial& trial);
  // Of every seed, side by side.
  std::vector<Summary> run_all(Roles fleet, std::size_t stretch, double slowness = 1);
  // The fleets without roles that every seed has been run on, the smallest first.
  std::vector<Roles> fleets_tried(std::size_t stretch);
  double link_gb_per_s() const;

 private:
  Comparison measure(const Trial& trial);

  const Demand& demand_;
  const Catalog& catalog_;
  const Setting setting_;
  const Contender contender_;
  std::mutex mutex_;
  std::map<Trial, std::shared_future<Comparison>> trials_;
  std::counting_semaphore<> cores_;
};

// The results of `work` for 0 to `count`, each from a thread of its own.
template <class Work>
auto side_by_side(std::size_t count, const Work& work) {
  using Result = std::invoke_result_t<Work, std::size_t>;
  std::vector<std::future<Result>> running(count);
  for (std::size_t i = 0; i < count; ++i) running[i] = std::async(std::launch::async, work, i);
  std::vector<Result> results(count);
  std::ranges::transform(running, results.begin(), &std::future<Result>::get);
  return results;
}

}  // namespace kvroute::bench
