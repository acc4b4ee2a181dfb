#pragma once

#include <bitset>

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

  // The picker, and then the stages.
  const std::vector<std::unique_ptr<Plugin>>& plugins() const { return plugins_; }
  // Whether a request is refused if this stage fails on it.
  bool needs_stage(std::size_t position) const { return *choice_.with.at(position).refuses_on_fault; }

  void node_joined(std::uint32_t kind, const kvr_node& node);
  void node_left(std::uint32_t kind, const kvr_node& node);

 private:
  StrategyChoice asked_, choice_;
  std::vector<std::uint64_t> digests_;  // Of the files that it was given.
  std::vector<std::unique_ptr<Plugin>> plugins_;
};

// Tells an instance of one placement, and then of what becomes of it. A plugin in quarantine is left alone, since it
// may be slow in every call, unless it is a stage that is still asked.
class Follower {
 public:
  Follower() = default;
  Follower(std::shared_ptr<Strategy> strategy, const Asking& asking, const kvr_placement& placement);

  // Both fill in the word.
  void first_token(kvr_progress progress, Time now) const;
  // Returns the instance, which may be null.
  std::shared_ptr<Strategy> done(kvr_progress progress, Time now);

 private:
  // `tell` gets each plugin that follows, and the word that it is to see.
  template <class Tell>
  void for_each(Tell tell) const;

  std::shared_ptr<Strategy> strategy_;
  std::bitset<1 + kMaxStages> is_told_;
  std::uint64_t word_ = 0;
  std::string tenant_;
};

}  // namespace kvroute
