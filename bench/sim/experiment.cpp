#include "bench/sim/experiment.hpp"

#include <atomic>
#include <future>
#include <mutex>
#include <nlohmann/json.hpp>

namespace kvroute::bench {
namespace {

constexpr double kGoodputAtCapacity = 0.9;
constexpr std::size_t kBisections = 9;
constexpr std::array kCurveLoads = {0.5, 0.75, 1.0, 1.25, 1.5};

// The second argument counts the repeats of a closed loop, each of which has a seed of its own.
using Run = std::function<Summary(const Setting&, std::size_t)>;

Setting at_load(Setting setting, double load) {
  (setting.is_closed_loop() ? setting.users : setting.load) = load;
  return setting;
}

void describe(const Workload& workload, const Setting& setting, const Experiment& experiment, Comparison& comparison) {
  Json json = {{"workload", workload.name},
               {"requests", workload.requests.size()},
               {"simulated", true},
               {"seed", experiment.seed},
               {"repeats", experiment.repeats}};
  comparison.title =
      fmt::format("Simulated: {}, {} requests, {} workers with {} tokens of cache, load {}", workload.name,
                  workload.requests.size(), setting.workers, setting.cache_tokens, setting.load);
  if (setting.is_closed_loop()) {
    json["shrink"] = setting.shrink;
    comparison.title = fmt::format("Simulated: {}, {} users, {} workers with {} tokens of cache", workload.name,
                                   setting.users, setting.workers, setting.cache_tokens);
  }
  for (const Knob& knob : knobs()) {
    const double value = setting.*knob.value;
    std::string key = knob.name;
    std::ranges::replace(key, '-', '_');
    json[key] = knob.whole ? Json(std::llround(value)) : Json(value);
    const bool in_title = knob.value == &Setting::workers || knob.value == &Setting::cache_tokens ||
                          knob.value == &Setting::load || knob.value == &Setting::users;
    if (!in_title && value != Setting::defaults(setting.is_closed_loop()).*knob.value)
      comparison.title += fmt::format(", {} {:.10g}", knob.name, value);
  }
  comparison.setting_json = to_text(json);
}

// Jobs that each write to a place of their own.
class Jobs {
 public:
  explicit Jobs(const Experiment& experiment) : experiment_(experiment) {}

  void measure(const Run& run, const Setting& setting, Summary& out, const std::string& label, bool with_capacity) {
    total_ += experiment_.repeats + (with_capacity ? kBisections : 0);
    jobs_.emplace_back([=, this, &out] {
      std::vector<Summary> runs;
      for (std::size_t i = 0; i < experiment_.repeats; ++i) {
        const double offset = static_cast<double>(i) - static_cast<double>(experiment_.repeats - 1) / 2;
        runs.push_back(setting.is_closed_loop()
                           ? counted(run, setting, i)
                           : counted(run, at_load(setting, setting.load * (1 + kRepeatStep * offset))));
      }
      out = average(runs);
      out.strategy = label;
      if (with_capacity) find_capacity(run, setting, out);
    });
  }

  void run_all() {
    std::atomic<std::size_t> next = 0;
    const auto work = [&] {
      for (std::size_t job = next++; job < jobs_.size(); job = next++) jobs_[job]();
    };
    std::vector<std::future<void>> threads(std::min(experiment_.threads, jobs_.size()));
    for (std::future<void>& thread : threads) thread = std::async(std::launch::async, work);
    for (std::future<void>& thread : threads) thread.get();
  }

 private:
  Summary counted(const Run& run, const Setting& setting, std::size_t repeat = 0) {
    Summary summary = run(setting, repeat);
    const std::scoped_lock lock(mutex_);
    if (experiment_.progress) experiment_.progress(++done_, total_);
    return summary;
  }

  // The highest load that meets the goal, between a sixteenth and twice the number of workers; 0 if none does. Workers
  // that are quicker or slower than the default move that range.
  void find_capacity(const Run& run, const Setting& setting, Summary& out) {
    constexpr double kUsualPromptTokens = 12'000;
    const double slowness = setting.costs_of(setting.worker_count() - 1).prefill_s(0, kUsualPromptTokens, 0) /
                            CostModel().prefill_s(0, kUsualPromptTokens, 0);
    const double lowest = setting.workers / 16 / slowness, highest = 2 * setting.workers / slowness;
    double low = lowest, high = highest;
    for (std::size_t i = 0; i < kBisections; ++i) {
      const double middle = std::sqrt(low * high);
      (counted(run, at_load(setting, middle)).goodput >= kGoodputAtCapacity ? low : high) = middle;
    }
    out.capacity_is_floor = high == highest;
    out.capacity = low > lowest || run(at_load(setting, lowest), 0).goodput >= kGoodputAtCapacity ? low : 0;
  }

  const Experiment& experiment_;
  std::vector<std::function<void()>> jobs_;
  std::mutex mutex_;
  std::size_t done_ = 0;
  std::size_t total_ = 0;
};

}  // namespace

Report run_experiment(const Workload& workload, const Catalog& catalog, const Experiment& experiment) {
  const std::size_t count = experiment.contenders.size();
  const auto run_of = [&](const Contender& contender) -> Run {
    return [&](const Setting& setting, std::size_t repeat) {
      return run_strategy(workload, setting, catalog, contender.strategy, experiment.seed + repeat);
    };
  };
  // A strategy that cannot be loaded fails here, before any long run.
  for (const Contender& contender : experiment.contenders)
    run_strategy({}, {.workers = 1, .config = experiment.settings.front().config}, catalog, contender.strategy, 0);

  Report report{.comparisons = std::vector<Comparison>(experiment.settings.size())};
  Jobs jobs(experiment);
  for (std::size_t s = 0; s < experiment.settings.size(); ++s) {
    const Setting& setting = experiment.settings[s];
    Comparison& comparison = report.comparisons[s];
    describe(workload, setting, experiment, comparison);
    comparison.workers = setting.workers;
    comparison.results.resize(count);
    if (experiment.curves) {
      for (const double factor : kCurveLoads)
        comparison.curve.push_back(
            {setting.is_closed_loop() ? std::ceil(factor * setting.users) : factor * setting.load,
             std::vector<Summary>(count)});
    }
    for (std::size_t c = 0; c < count; ++c) {
      const Contender& contender = experiment.contenders[c];
      jobs.measure(run_of(contender), setting, comparison.results[c], contender.label, experiment.capacity);
      for (Comparison::AtLoad& point : comparison.curve)
        jobs.measure(run_of(contender), at_load(setting, point.load), point.results[c], contender.label, false);
    }
    comparison.bounds.resize(experiment.bounds && !setting.is_closed_loop() ? 2 : 0);
    for (std::size_t b = 0; b < comparison.bounds.size(); ++b) {
      const Cluster::Caches caches = b == 0 ? Cluster::Caches::pooled : Cluster::Caches::infinite;
      jobs.measure([&workload, caches](const Setting& each, std::size_t) { return run_pooled(workload, each, caches); },
                   setting, comparison.bounds[b], b == 0 ? "pooled" : "infinite", experiment.capacity);
    }
  }
  jobs.run_all();
  return report;
}

}  // namespace kvroute::bench
