#pragma once

#include "engine/plugin_host/choice.hpp"
#include "engine/plugin_host/plugin.hpp"

namespace kvroute {

// A pool's whole policy: the plugin that picks, and the stages that run before it. They are made, told of events and
// replaced together.
class Strategy {
 public:
  // `files` has the strategy's file, and then one for each stage. Throws InputError, naming the plugin at fault.
  Strategy(StrategyChoice choice, std::vector<PluginFile> files, const HostServices& services);

  // With the stages that it runs, and what each does on a fault.
  const StrategyChoice& choice() const { return choice_; }
  Plugin& picker() const { return *plugins_.front(); }
  Plugin& stage(std::size_t position) const { return *plugins_.at(position + 1); }
  bool is_made_of(const StrategyChoice& choice, const std::vector<PluginFile>& files) const;

  void placed(const kvr_candidates& candidates, kvr_context* context, kvr_placement placement, Time now);
  void first_token(kvr_progress progress, Time now);
  void done(kvr_progress progress, Time now);
  void node_joined(std::uint32_t kind, const kvr_node& node);
  void node_left(std::uint32_t kind, const kvr_node& node);

 private:
  StrategyChoice asked_, choice_;
  std::vector<std::uint64_t> digests_;            // Of the files that it was given.
  std::vector<std::unique_ptr<Plugin>> plugins_;  // The picker, and then the stages.
};

}  // namespace kvroute
