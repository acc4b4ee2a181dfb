#include "bench/sim/sizing.hpp"

#include <bit>
#include <cmath>

namespace kvroute::bench {
namespace {

constexpr std::size_t kSplitsTried = 6;
// A run is made at most this many times as long. One of few users is cheap and noisy, and may grow further.
constexpr std::size_t kLongestClosedStretch = 4, kLongestOpenStretch = 8;
constexpr double kMostUserSeconds = 1.5e6, kManyUsers = 100;
// The share of an answer, or one worker, to which it must be sure, and the standard errors that this takes.
constexpr double kTolerance = 0.05, kStandardErrors = 2;
constexpr std::size_t kSizingSteps = 7;

using Answer = std::optional<std::size_t>;
using Figures = std::function<Summary(std::size_t workers)>;

class Search {
 public:
  Search(const Demand& demand, const Catalog& catalog, const Sizing& sizing)
      : demand_(demand), sizing_(sizing), trials_(demand, catalog, sizing.setting, sizing.contender) {}

  Sized run() {
    report_step();
    sized_.link_gb_per_s = trials_.link_gb_per_s();
    // A short run has cold caches, and may miss what a longer one meets.
    const std::size_t last_try = sizing_.setting.is_closed_loop() ? 2 : longest_stretch();
    for (;; stretch_ *= 2) {
      const Found rough = fewest(1, of_seed(stretch_, 0));
      sized_.largest_tried = rough.workers;
      if (rough.is_enough || strain(mean_of({rough.workers})) <= 1) settle(rough.workers);
      if (sized_.workers || stretch_ >= last_try) break;
    }
    if (sized_.workers) {
      find_range_of_error();
      report_step();
      // A config's own roles stay as they are.
      if (*sized_.workers > 1 && !has_roles()) find_split();
    } else {
      for (const std::size_t part : {2, 4}) mean_of({std::max<std::size_t>(sized_.largest_tried / part, 1)});
    }
    fill_rows();
    sizing_.progress(kSizingSteps, kSizingSteps);
    return std::move(sized_);
  }

 private:
  struct Found {
    std::size_t workers;  // Or the most that were tried.
    bool is_enough;

    Answer answer() const { return is_enough ? Answer(workers) : std::nullopt; }
  };

  // How many rounds there will be is not known, so the bar stays short of its end until then.
  void report_step() {
    steps_ = std::min(steps_ + 1, kSizingSteps - 1);
    sizing_.progress(steps_, kSizingSteps);
  }

  bool has_roles() const {
    const auto has_role = [](const WorkerSpec& worker) { return worker.role != Role::both; };
    return sizing_.setting.config && std::ranges::any_of(sizing_.setting.config->workers, has_role);
  }

  Figures of_seed(std::size_t stretch, std::size_t seed, double slowness = 1) {
    return [=, this](std::size_t workers) { return trials_.run({{workers}, stretch, seed, slowness}).results.front(); };
  }
  Summary mean_of(Roles fleet) { return average(trials_.run_all(fleet, stretch_)); }

  double strain(const Summary& summary) const {
    double most = 0;
    for (const Objective& objective : sizing_.objectives) most = std::max(most, objective.strain(summary));
    return most;
  }

  // Whether twice the workers have been in vain, though they were not overloaded.
  bool is_no_better(const Summary& larger, const Summary& smaller) const {
    return std::isfinite(strain(larger)) && strain(larger) > 0.99 * strain(smaller) &&
           (larger.goodput > 0.5 || larger.reply_ms.mean > 0.99 * smaller.reply_ms.mean);
  }

  // By ever longer steps from the guess, and then by halving the gap.
  Found fewest(std::size_t guess, const Figures& figures) const {
    const auto meets = [&](std::size_t workers) { return strain(figures(workers)) <= 1; };
    std::size_t low = guess, high = guess, step = std::max<std::size_t>(guess / 24, 1);
    for (; low != 0 && meets(low); step *= 2) high = std::exchange(low, low - std::min(step, low));
    for (std::size_t half = guess; !meets(high); step *= 2) {
      if (high == sizing_.max_workers) return {high, false};
      if (high >= 2 * half && is_no_better(figures(high), figures(std::exchange(half, high))) && high >= 16)
        return {high, false};
      low = std::exchange(high, std::min(high + step, sizing_.max_workers));
    }
    while (high - low > 1) {
      const std::size_t middle = (low + high) / 2;
      (meets(middle) ? high : low) = middle;
    }
    return {high, true};
  }

  // A fleet that meets the goals where the next larger one does not has only been lucky.
  Found fewest_for_all_seeds(std::size_t guess) {
    const Figures mean = [this](std::size_t workers) { return mean_of({workers}); };
    Found found = fewest(guess, mean);
    while (found.is_enough && found.workers < sizing_.max_workers && strain(mean(found.workers + 1)) > 1)
      found = fewest(found.workers + 1, mean);
    return found;
  }

  WorkerRange range_of_seeds(std::size_t guess) {
    const std::vector<Answer> answers =
        side_by_side(demand_.seeds, [&](std::size_t seed) { return fewest(guess, of_seed(stretch_, seed)).answer(); });
    const auto [least, most] = std::ranges::minmax(answers, {}, [](Answer each) { return each.value_or(SIZE_MAX); });
    return {std::min(least.value_or(guess), guess), most ? Answer(std::max(*most, guess)) : most};
  }

  // How far the mean of the seeds is over the goals, or under them if it is negative, in standard errors.
  double excess(std::size_t workers) {
    const std::vector<Summary> runs = trials_.run_all({workers}, stretch_);
    const double mean = strain(average(runs));
    if (!std::isfinite(mean)) return HUGE_VAL;
    double squares = 0;
    for (const Summary& run : runs) squares += std::pow(strain(run) - mean, 2);
    const auto count = static_cast<double>(runs.size());
    return (mean - 1) / std::max(std::sqrt(squares / std::max(count - 1, 1.0) / count), 1e-9);
  }

  std::size_t longest_stretch() const {
    const Setting& setting = sizing_.setting;
    if (!setting.is_closed_loop()) return demand_.is_fixed ? 1 : kLongestOpenStretch;
    const auto affordable = static_cast<std::size_t>(kMostUserSeconds / setting.users / setting.seconds);
    return std::max(kLongestClosedStretch, std::bit_floor(affordable));
  }

  void settle(std::size_t guess) {
    for (const std::size_t first = stretch_;; stretch_ *= 2) {
      report_step();
      const Found found = fewest_for_all_seeds(guess);
      const std::size_t workers = sized_.largest_tried = found.workers;
      sized_.workers = found.answer();
      if (!found.is_enough) return;
      const auto margin = static_cast<std::size_t>(std::ceil(kTolerance * static_cast<double>(workers)));
      const bool has_stayed =
          demand_.is_fixed || (stretch_ > first && std::max(workers, guess) - std::min(workers, guess) <= margin);
      guess = workers;
      using enum Sized::Doubt;
      const bool is_enough = has_stayed && demand_.seeds > 1 &&
                             excess(std::min(workers + margin - 1, sizing_.max_workers)) <= -kStandardErrors;
      sized_.doubt =
          !is_enough ? more : (workers == margin || excess(workers - margin) >= kStandardErrors ? none : fewer);
      if (sized_.doubt == none || stretch_ == longest_stretch() || (has_stayed && demand_.seeds == 1)) break;
    }
    sized_.over_seeds = range_of_seeds(guess);
  }

  // With many users, one seed on a shorter run is exact enough to show in what proportion the answer moves.
  void find_range_of_error() {
    const Setting& setting = sizing_.setting;
    const std::size_t workers = sized_.workers.value_or(0);
    const double error = setting.hardware_of(0).error;
    const std::array slownesses = {1 - error, 1.0, 1 + error};
    const std::vector<Found> found = side_by_side(slownesses.size(), [&](std::size_t i) {
      const double slowness = slownesses.at(i);
      if (setting.users >= kManyUsers) return fewest(workers, of_seed(std::min<std::size_t>(stretch_, 2), 0, slowness));
      if (i == 1) return Found{workers, true};
      return fewest(workers, [&](std::size_t each) { return average(trials_.run_all({each}, stretch_, slowness)); });
    });
    const auto scaled = [&](const Found& each) {
      return (workers * each.workers + found[1].workers / 2) / found[1].workers;
    };
    sized_.over_error.least = std::clamp<std::size_t>(scaled(found[0]), 1, workers);
    if (found[2].is_enough) sized_.over_error.most = std::max(scaled(found[2]), workers);
  }

  double quick_strain(Roles fleet) { return strain(trials_.run({fleet}).results.front()); }

  // Over a coarse grid, and then from the best of those to its better neighbours.
  Roles best_split(std::size_t workers) {
    const auto on_grid = [&](std::size_t i) {
      return Roles{workers, std::max<std::size_t>(workers * i / kSplitsTried, 1)};
    };
    const std::vector<double> strains =
        side_by_side(kSplitsTried, [&](std::size_t i) { return quick_strain(on_grid(i)); });
    Roles best = on_grid(static_cast<std::size_t>(std::ranges::min_element(strains) - strains.begin()));
    const auto improves = [&](std::size_t prefill) {
      const bool is_better = prefill > 0 && prefill < workers && quick_strain({workers, prefill}) < quick_strain(best);
      if (is_better) best.prefill = prefill;
      return is_better;
    };
    for (std::size_t step = std::max<std::size_t>(workers / (2 * kSplitsTried), 1); step != 0;) {
      if (!improves(best.prefill + step) && !improves(best.prefill - step)) step /= 2;
    }
    return best;
  }

  // The smallest split that meets the goals, or else the best one of as many workers as are needed without roles. One
  // short run finds the ratio, and all the seeds judge it.
  void find_split() {
    Roles best = best_split(sized_.workers.value_or(0));
    sized_.does_split_meet_goals = strain(mean_of(best)) <= 1;
    while (sized_.does_split_meet_goals && best.workers > 2) {
      const Roles smaller = best_split(best.workers - std::max<std::size_t>(best.workers / 16, 1));
      if (quick_strain(smaller) > 1 || strain(mean_of(smaller)) > 1) break;
      best = smaller;
    }
    sized_.split = best;
  }

  void fill_rows() {
    const Setting& setting = sizing_.setting;
    Comparison& shown = sized_.comparison = trials_.run({{sized_.largest_tried}, stretch_});
    const std::shared_ptr<const Workload> workload = demand_.workload(demand_.first_seed, stretch_);
    const auto requests = static_cast<double>(workload->requests.size());
    const std::string load =
        setting.is_closed_loop()
            ? fmt::format("{} users for {:g} s", setting.users, setting.seconds * static_cast<double>(stretch_))
            : fmt::format("{} requests at load {:g}, or {:.3g} a second", requests, setting.load,
                          setting.load * requests / std::max(workload->requests.back().at_s, 1e-3));
    shown.title = fmt::format("Simulated: {}, {}, with {} on workers with {} tokens of cache; {}", workload->name, load,
                              sizing_.contender.label, setting.cache_of(0),
                              demand_.seeds == 1 ? "one run"
                                                 : fmt::format("the mean of {} {}", demand_.seeds,
                                                               demand_.is_fixed ? "nearby loads" : "seeds"));
    shown.goals = sizing_.objectives;
    shown.results.clear();
    for (const Roles fleet : trials_.fleets_tried(stretch_)) {
      shown.results.push_back(mean_of(fleet));
      shown.curve.push_back({static_cast<double>(fleet.workers), trials_.run_all(fleet, stretch_)});
    }
    if (sized_.split) {
      shown.results.push_back(mean_of(*sized_.split));
      if (!sized_.does_split_meet_goals) shown.results.back().notes.clear();
    }
    sized_.longest_request = workload->longest_request();
    sized_.cache_tokens = setting.cache_of(0);
  }

  const Demand& demand_;
  const Sizing& sizing_;
  Trials trials_;
  std::size_t stretch_ = 1, steps_ = 0;
  Sized sized_;
};

}  // namespace

Sized find_size(const Demand& demand, const Catalog& catalog, const Sizing& sizing) {
  return Search(demand, catalog, sizing).run();
}

}  // namespace kvroute::bench
