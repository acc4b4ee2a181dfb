#pragma once

#include "engine/config/live_config.hpp"
#include "engine/dispatch/counters.hpp"
#include "engine/fleet/discovery.hpp"

namespace kvroute {

// Changes the config and the strategies of a running router: all that can fail comes first, off the loop, and only
// then does anything change. One change runs at a time. For the control loop alone.
class Reloader {
 public:
  // `read` gives the config as it is now, or throws InputError. It runs on `pool`.
  Reloader(LiveConfig& config, std::function<Config()> read, Dispatcher& router, Fleet& fleet, Discovery& discovery,
           Counters& counters, io::Loop& loop, io::WorkPool& pool)
      : config_(config),
        read_(std::move(read)),
        router_(router),
        fleet_(fleet),
        discovery_(discovery),
        counters_(counters),
        loop_(loop),
        pool_(pool) {}

  struct Result {
    std::string error;                       // If not empty, nothing has changed.
    std::vector<std::string> needs_restart;  // Keys that differ, and stay as they were.
  };
  io::Task<Result> reload();
  io::Task<Result> swap(std::string pool, StrategyChoice choice);

  // Reloads whenever the file's content has changed, until the loop stops. Content is compared, since a mounted
  // ConfigMap changes by a link above the file.
  io::Task<> watch(std::string path, std::string content);

 private:
  class Turn;

  io::Task<> wait_for_turn();
  io::Task<std::vector<std::string>> reload_now();
  // Null if the pool runs this very file with these parameters already. Blocks; throws InputError.
  std::shared_ptr<Strategy> prepare(const std::string& pool, StrategyChoice& choice, const Config& config);

  LiveConfig& config_;
  std::function<Config()> read_;
  Dispatcher& router_;
  Fleet& fleet_;
  Discovery& discovery_;
  Counters& counters_;
  io::Loop& loop_;
  io::WorkPool& pool_;
  std::deque<io::Signal> turns_;  // The first is the change that runs.
};

void apply_log_config(const LogConfig& config);

// Empty if it cannot be read.
std::string watched_content(const std::string& path);

}  // namespace kvroute
