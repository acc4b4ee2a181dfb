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
    : choice_(std::move(choice)) {
  plugins_.push_back(instance_of(std::move(files.at(0)), false, choice_.name, choice_.config_json, services));
  for (const StageChoice& stage : choice_.with) {
    HostServices own = services;
    own.seed += plugins_.size();
    plugins_.push_back(instance_of(std::move(files.at(plugins_.size())), true, stage.name, stage.config_json, own));
  }
}

bool Strategy::is_made_of(const StrategyChoice& choice, const std::vector<PluginFile>& files) const {
  return choice == choice_ && std::ranges::equal(plugins_, files, [](const auto& plugin, const PluginFile& file) {
           return plugin->library().file().digest() == file.digest();
         });
}

// The word is the picker's alone, which comes first.
void Strategy::placed(const kvr_candidates& candidates, kvr_context* context, kvr_placement placement, Time now) {
  for (const std::unique_ptr<Plugin>& plugin : plugins_) {
    plugin->placed(candidates, context, placement, now);
    placement.word = 0;
  }
}

void Strategy::first_token(kvr_progress progress, Time now) {
  for (const std::unique_ptr<Plugin>& plugin : plugins_) {
    plugin->first_token(progress, now);
    progress.word = 0;
  }
}

void Strategy::done(kvr_progress progress, Time now) {
  for (const std::unique_ptr<Plugin>& plugin : plugins_) {
    plugin->done(progress, now);
    progress.word = 0;
  }
}

void Strategy::node_joined(std::uint32_t kind, const kvr_node& node) {
  for (const std::unique_ptr<Plugin>& plugin : plugins_) plugin->node_joined(kind, node);
}

void Strategy::node_left(std::uint32_t kind, const kvr_node& node) {
  for (const std::unique_ptr<Plugin>& plugin : plugins_) plugin->node_left(kind, node);
}

}  // namespace kvroute
