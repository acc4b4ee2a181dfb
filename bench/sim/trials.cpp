#include "bench/sim/trials.hpp"

#include <thread>

namespace kvroute::bench {

std::string Roles::name() const {
  if (prefill != 0) return fmt::format("{} prefill + {} decode", prefill, workers - prefill);
  return fmt::format("{} worker{}", workers, workers == 1 ? "" : "s");
}

Trials::Trials(const Demand& demand, const Catalog& catalog, Setting setting, Contender contender)
    : demand_(demand),
      catalog_(catalog),
      setting_(std::move(setting)),
      contender_(std::move(contender)),
      cores_(std::max(std::thread::hardware_concurrency(), 1U)) {}

double Trials::link_gb_per_s() const {
  return setting_.link_gb_per_s != 0 ? setting_.link_gb_per_s : Setting::kUsualLinkGbPerS;
}

Comparison Trials::measure(const Trial& trial) {
  Setting setting = setting_;
  setting.workers = static_cast<double>(trial.fleet.workers);
  setting.prefill_workers = static_cast<double>(trial.fleet.prefill);
  setting.shed = 0;
  setting.slowness = trial.slowness;
  if (trial.fleet.prefill != 0) setting.link_gb_per_s = link_gb_per_s();
  if (setting.is_closed_loop()) setting.seconds *= static_cast<double>(trial.stretch);
  if (demand_.is_fixed) setting.load *= 1 + kRepeatStep * static_cast<double>(trial.seed);
  const std::uint64_t seed = demand_.first_seed + trial.seed;

  cores_.acquire();
  const std::shared_ptr<void> core(nullptr, [this](void*) { cores_.release(); });
  const Experiment experiment{.settings = {setting}, .contenders = {contender_}, .seed = seed, .bounds = false};
  Comparison comparison =
      run_experiment(*demand_.workload(seed, trial.stretch), catalog_, experiment).comparisons.front();
  comparison.results.front().strategy = trial.fleet.name();
  comparison.results.front().decision_us.reset();
  return comparison;
}

const Comparison& Trials::run(const Trial& trial) {
  std::unique_lock lock(mutex_);
  std::shared_future<Comparison>& known = trials_[trial];
  if (!known.valid()) known = std::async(std::launch::deferred, &Trials::measure, this, trial);
  const std::shared_future<Comparison> result = known;
  lock.unlock();
  return result.get();
}

std::vector<Summary> Trials::run_all(Roles fleet, std::size_t stretch, double slowness) {
  return side_by_side(demand_.seeds,
                      [&](std::size_t seed) { return run({fleet, stretch, seed, slowness}).results.front(); });
}

std::vector<Roles> Trials::fleets_tried(std::size_t stretch) {
  const std::scoped_lock lock(mutex_);
  std::map<Roles, std::size_t> seeds;
  std::vector<Roles> fleets;
  for (const auto& [trial, result] : trials_) {
    if (trial.stretch == stretch && trial.slowness == 1 && trial.fleet.prefill == 0 &&
        ++seeds[trial.fleet] == demand_.seeds)
      fleets.push_back(trial.fleet);
  }
  return fleets;
}

}  // namespace kvroute::bench
