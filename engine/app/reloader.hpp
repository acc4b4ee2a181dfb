#pragma once

#include "engine/control_plane/routes.hpp"
#include "engine/dispatch/counters.hpp"
#include "engine/io/threads.hpp"
#include "engine/membership/discovery.hpp"

namespace kvroute {

// Changes the config and the strategies of a running router: all that can fail comes first, off the loop, and only
// then does anything change. One change runs at a time. Thread: the control loop.
class Reloader final : public Reconfigurer {
 public:
  // `read` gives the config as it is now, or throws InputError. It runs on `pool`.
  Reloader(LiveConfig& config, std::function<Config()> read, Dispatcher& dispatcher, Membership& membership,
           Discovery& discovery, Counters& counters, io::Loop& loop, io::WorkPool& pool)
      : config_(config),
        read_(std::move(read)),
        dispatcher_(dispatcher),
        membership_(membership),
        discovery_(discovery),
        counters_(counters),
        loop_(loop),
        pool_(pool),
        watcher_(loop),
        key_watcher_(loop) {}

  io::Task<Result> reload() override;
  io::Task<Result> swap(std::string pool, StrategyChoice choice) override;

  // Reloads whenever the file or a script that it names has changed, until the loop stops. Content is compared, since
  // a mounted ConfigMap changes by a link above the file. `content` is watched_content() and then watched_scripts().
  void watch(std::string path, std::string content);
  // Reads the files of keys again whenever one has changed, and nothing else.
  void watch_keys();

 private:
  class Turn;
  struct Watch {
    std::string path;
    std::string loaded, seen;  // The content at the last reload, and at the last look.
    Time retry_at = kNever;    // What a config names, such as a plugin, may arrive after it.
    Duration pause{};
  };

  // Which config says where the keys are.
  enum class KeysFrom { running_config, config_file, nowhere };

  io::Task<Time> look_at_file();
  io::Task<Time> look_at_keys();
  io::Task<> renew_keys(KeysFrom sources);

  io::Task<> wait_for_turn();
  io::Task<std::vector<std::string>> reload_now();
  // A swap that states no stages keeps those that run, and one that states some keeps the config's filters. Throws
  // InputError.
  void keep_stages(const std::string& pool, StrategyChoice& choice, const Config& config);
  // Null if the pool runs this very file with these parameters already. Blocks; throws InputError.
  std::shared_ptr<Strategy> prepare(const std::string& pool, StrategyChoice& choice, const Config& config,
                                    bool is_shadow = false);

  LiveConfig& config_;
  std::function<Config()> read_;
  Dispatcher& dispatcher_;
  Membership& membership_;
  Discovery& discovery_;
  Counters& counters_;
  io::Loop& loop_;
  io::WorkPool& pool_;
  Watch watch_;
  io::Periodic watcher_, key_watcher_;
  std::optional<std::uint64_t> keys_seen_, keys_loaded_;  // The stamps of their files, at the last look and reading.
  std::deque<io::Signal> turns_;                          // The first is the change that runs.
};

void apply_log_config(const LogConfig& config);

// Empty if it cannot be read.
std::string watched_content(const std::string& path);
// That of every script that the config names.
std::string watched_scripts(const Config& config);

}  // namespace kvroute
