#include "bench/sim/sizing.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace kvroute::bench {
namespace {

constexpr std::size_t kSplitsTried = 6;

struct Fleet {
  std::size_t workers = 0, prefill = 0;

  auto operator<=>(const Fleet&) const = default;
  std::string name() const {
    if (prefill != 0) return fmt::format("{} prefill + {} decode", prefill, workers - prefill);
    return fmt::format("{} worker{}", workers, workers == 1 ? "" : "s");
  }
};

class Search {
 public:
  Search(const Workload& workload, const Catalog& catalog, const Sizing& sizing)
      : workload_(workload), catalog_(catalog), sizing_(sizing) {}

  Sized run() {
    const std::optional<Fleet> whole = fewest();
    std::optional<Fleet> split;
    // A config's own roles stay as they are.
    if (whole && whole->workers > 1 && !has_roles()) split = best_split_near(whole->workers);
    if (whole) result_of({whole->workers + 1});
    return {report(whole, split), whole.has_value()};
  }

 private:
  bool has_roles() const {
    const auto has_role = [](const WorkerSpec& worker) { return worker.role != Role::both; };
    return sizing_.setting.config && std::ranges::any_of(sizing_.setting.config->workers, has_role);
  }

  double link_gb_per_s() const {
    return sizing_.setting.link_gb_per_s != 0 ? sizing_.setting.link_gb_per_s : Setting::kUsualLinkGbPerS;
  }

  const Summary& result_of(Fleet fleet) {
    if (const auto known = tried_.find(fleet); known != tried_.end()) return known->second.results.front();
    Setting setting = sizing_.setting;
    setting.workers = static_cast<double>(fleet.workers);
    setting.prefill_workers = static_cast<double>(fleet.prefill);
    setting.shed = 0;
    if (fleet.prefill != 0) setting.link_gb_per_s = link_gb_per_s();
    const Experiment experiment{.settings = {setting},
                                .contenders = {sizing_.contender},
                                .seed = sizing_.seed,
                                .repeats = sizing_.repeats,
                                .bounds = false};
    Comparison& comparison = tried_[fleet] = run_experiment(workload_, catalog_, experiment).comparisons.front();
    comparison.results.front().strategy = fleet.name();
    comparison.results.front().decision_us.reset();
    return comparison.results.front();
  }

  double strain(Fleet fleet) {
    double most = 0;
    for (const Objective& objective : sizing_.objectives) most = std::max(most, objective.strain(result_of(fleet)));
    return most;
  }

  // By doubling, and then by halving the gap. It gives up once twice the workers no longer help.
  std::optional<Fleet> fewest() {
    std::size_t low = 0, high = 1;
    for (; strain(Fleet{high}) > 1; low = std::exchange(high, std::min(2 * high, sizing_.max_workers))) {
      const bool is_idle = high >= 16 && std::isfinite(strain(Fleet{high})) && result_of(Fleet{high}).goodput > 0.5 &&
                           strain(Fleet{high}) > 0.99 * strain(Fleet{low});
      if (high == sizing_.max_workers || is_idle) return std::nullopt;
    }
    while (high - low > 1) {
      const std::size_t middle = (low + high) / 2;
      (strain(Fleet{middle}) > 1 ? low : high) = middle;
    }
    return Fleet{high};
  }

  // Over a coarse grid, and then from the best of those to its better neighbours.
  Fleet best_split(std::size_t workers) {
    Fleet best{workers, 1};
    const auto improves = [&](std::size_t prefill) {
      const bool is_better = prefill > 0 && prefill < workers && strain({workers, prefill}) < strain(best);
      if (is_better) best.prefill = prefill;
      return is_better;
    };
    for (std::size_t i = 1; i < kSplitsTried; ++i) improves(workers * i / kSplitsTried);
    for (std::size_t step = std::max<std::size_t>(workers / (2 * kSplitsTried), 1); step != 0;) {
      if (!improves(best.prefill + step) && !improves(best.prefill - step)) step /= 2;
    }
    return best;
  }

  // The smallest split that meets the objectives, or else the best one of this many workers.
  Fleet best_split_near(std::size_t workers) {
    Fleet best = best_split(workers);
    while (strain(best) <= 1 && best.workers > 2) {
      const Fleet smaller = best_split(best.workers - std::max<std::size_t>(best.workers / 16, 1));
      if (strain(smaller) > 1) break;
      best = smaller;
    }
    return best;
  }

  std::string answer(const std::optional<Fleet>& whole, const std::optional<Fleet>& split) {
    std::vector<std::string> goals;
    goals.reserve(sizing_.objectives.size());
    for (const Objective& objective : sizing_.objectives) goals.push_back(objective.text());
    if (!whole) {
      return fmt::format("No fleet of up to {} meets {}. The longest prompts alone may take longer than that.",
                         tried_.rbegin()->first.name(), listed(goals));
    }
    std::string text = fmt::format("You need {} to meet {}.", whole->name(), listed(goals));
    if (!split) return text;
    const std::string link =
        fmt::format("Over links of {:g} GB/s, the best split is {}", link_gb_per_s(), split->name());
    if (strain(*split) > 1) return fmt::format("{} {}, which misses the goal, so do not split.", text, link);
    if (split->workers == whole->workers) return fmt::format("{} {}, which saves no worker.", text, link);
    return fmt::format("{} {}, which needs only {}.", text, link, split->workers);
  }

  Report report(const std::optional<Fleet>& whole, const std::optional<Fleet>& split) {
    Comparison shown = whole ? tried_.at(*whole) : tried_.rbegin()->second;
    shown.title =
        fmt::format("Simulated: {} with {}, by the number of workers", workload_.name, sizing_.contender.label);
    shown.results.clear();
    for (const auto& [fleet, comparison] : tried_) {
      if (fleet.prefill == 0 || fleet == split) shown.results.push_back(comparison.results.front());
      if (fleet.prefill == 0) shown.curve.push_back({comparison.workers, comparison.results});
    }
    Json json = {{"workers", whole ? Json(whole->workers) : Json()}, {"split", nullptr}};
    if (split) {
      json["split"] = {{"prefill_workers", split->prefill},
                       {"decode_workers", split->workers - split->prefill},
                       {"link_gb_per_s", link_gb_per_s()},
                       {"meets_goal", strain(*split) <= 1}};
    }
    return {.comparisons = {std::move(shown)}, .answer = answer(whole, split), .answer_json = to_text(json)};
  }

  const Workload& workload_;
  const Catalog& catalog_;
  const Sizing& sizing_;
  std::map<Fleet, Comparison> tried_;
};

}  // namespace

Sized find_size(const Workload& workload, const Catalog& catalog, const Sizing& sizing) {
  return Search(workload, catalog, sizing).run();
}

}  // namespace kvroute::bench
