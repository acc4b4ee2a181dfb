#include "engine/plugin_host/strategy.hpp"

#include <algorithm>

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

std::unique_ptr<Plugin> instance_of(PluginFile file, bool is_stage, const std::string& name,
                                    const std::string& config_json, const HostServices& services) {
  try {
    auto library = std::make_unique<Library>(std::move(file));
    if (is_stage && !library->is_stage()) throw InputError("it has no filter and no score, so it is no stage");
    if (!is_stage && !library->is_strategy()) {
      throw InputError(
          fmt::format("it is a stage, which runs before a strategy; write strategy: {{with: [{0}]}} in a "
                      "config, or least_delay+{0} for kvroute-bench",
                      name));
    }
    return std::make_unique<Plugin>(name, config_json, std::move(library), services);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{} \"{}\": {}", is_stage ? "stage" : "strategy", printable(name), error.what()));
  }
}

}  // namespace

Strategy::Strategy(StrategyChoice choice, std::vector<PluginFile> files, const HostServices& services)
    : asked_(std::move(choice)), choice_{asked_.name, asked_.config_json} {
  for (const PluginFile& file : files) digests_.push_back(file.digest());
  plugins_.push_back(instance_of(std::move(files.at(0)), false, choice_.name, choice_.config_json, services));
  for (std::size_t i = 0; i < asked_.with.size(); ++i) {
    const StageChoice& stage = asked_.with[i];
    HostServices own = services;
    own.seed += plugins_.size();
    std::unique_ptr<Plugin> plugin = instance_of(std::move(files.at(i + 1)), true, stage.name, stage.config_json, own);
    if (stage.is_inherited && !plugin->filters()) continue;
    choice_.with.push_back({stage.name, stage.config_json, stage.refuses_on_fault.value_or(plugin->filters())});
    plugins_.push_back(std::move(plugin));
  }
  if (choice_.with.size() > kMaxStages)
    throw InputError(fmt::format("with the config's filters, it has more than the limit of {} stages", kMaxStages));
}

bool Strategy::is_made_of(const StrategyChoice& choice, const std::vector<PluginFile>& files) const {
  const bool is_same = choice.name == asked_.name && choice.config_json == asked_.config_json &&
                       (choice.with == asked_.with || choice.with == choice_.with);
  return is_same && std::ranges::all_of(files, [this](const PluginFile& file) {
           return std::ranges::count(digests_, file.digest()) != 0;
         });
}

void Strategy::node_joined(std::uint32_t kind, const kvr_node& node) {
  for (const std::unique_ptr<Plugin>& plugin : plugins_) plugin->node_joined(kind, node);
}

void Strategy::node_left(std::uint32_t kind, const kvr_node& node) {
  for (const std::unique_ptr<Plugin>& plugin : plugins_) plugin->node_left(kind, node);
}

template <class Tell>
void Follower::for_each(Tell tell) const {
  for (std::size_t i = 0; strategy_ && i < strategy_->plugins().size(); ++i) {
    if (is_told_[i]) tell(*strategy_->plugins()[i], i == 0 ? word_ : 0);
  }
}

Follower::Follower(std::shared_ptr<Strategy> strategy, const Asking& asking, const kvr_placement& placement)
    : strategy_(std::move(strategy)), word_(placement.word), tenant_(asking.tenant) {
  for (std::size_t i = 0; i < strategy_->plugins().size(); ++i) {
    is_told_[i] = (i != 0 && strategy_->needs_stage(i - 1)) ||
                  !strategy_->plugins()[i]->faults().quarantined_for(tenant_, asking.now);
  }
  for_each([&, own = placement](Plugin& plugin, std::uint64_t word) mutable {
    own.word = word;
    plugin.placed(asking, own);
  });
}

void Follower::first_token(kvr_progress progress, Time now) const {
  for_each([&](Plugin& plugin, std::uint64_t word) {
    progress.word = word;
    plugin.first_token(progress, tenant_, now);
  });
}

std::shared_ptr<Strategy> Follower::done(kvr_progress progress, Time now) {
  for_each([&](Plugin& plugin, std::uint64_t word) {
    progress.word = word;
    plugin.done(progress, tenant_, now);
  });
  return std::move(strategy_);
}

}  // namespace kvroute
