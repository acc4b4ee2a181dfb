#include "engine/app/reloader.hpp"

#include <set>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/document.hpp"
#include "engine/config/key_sources.hpp"
#include "engine/config/sections.hpp"
#include "engine/plugin_tools/child.hpp"

namespace kvroute {
namespace {

constexpr Duration kWatchInterval = std::chrono::milliseconds(250);
constexpr Duration kIdleKeyInterval = std::chrono::seconds(2);
constexpr Duration kLongestPause = std::chrono::seconds(60);

// Of a config that is sound but for that.
struct WithoutKeys : InputError {
  using InputError::InputError;
};

}  // namespace

void apply_log_config(const LogConfig& config) {
  log::set_level(config.level);
  log::set_json(config.json);
}

std::string watched_content(const std::string& path) {
  try {
    return read_file(path, kMaxDocumentBytes);
  } catch (const InputError&) {
    return "";
  }
}

std::string watched_scripts(const Config& config) {
  std::set<std::string> names;
  for (const PoolSpec& pool : config.router_settings().pools) {
    for (const StrategyChoice& choice : pool.strategies()) {
      names.insert(ascii_lower(choice.name));
      for (const StageChoice& stage : choice.with) names.insert(ascii_lower(stage.name));
    }
  }
  std::string content;
  try {
    for (const auto& [name, path] : Catalog(config.plugin_dirs).files()) {
      if (is_script(path) && names.contains(ascii_lower(name))) content += watched_content(path);
    }
  } catch (const std::runtime_error&) {
    return "";
  }
  return content;
}

// Passes the turn on when a change ends, however it ends.
class Reloader::Turn {
 public:
  explicit Turn(std::deque<io::Signal>& turns) : turns_(turns) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    turns_.pop_front();
    if (!turns_.empty()) turns_.front().notify();
  }

 private:
  std::deque<io::Signal>& turns_;
};

io::Task<> Reloader::wait_for_turn() {
  io::Signal& mine = turns_.emplace_back(loop_);
  if (turns_.size() > 1) co_await mine.wait();
  if (loop_.stopping()) throw InputError("the router is stopping");
}

std::shared_ptr<Strategy> Reloader::prepare(const std::string& pool, StrategyChoice& choice, const Config& config,
                                            bool is_shadow) {
  std::vector<PluginFile> files = Catalog(config.plugin_dirs).read(choice);
  HostServices services;
  const bool unchanged = dispatcher_.with([&](const Router& router, Time) {
    services = host_services(router.settings());
    const Pool* running = router.pools().find(pool);
    if (running != nullptr && is_shadow) running = running->shadow.get();
    return running != nullptr && running->strategy()->is_made_of(choice, files);
  });
  if (unchanged) return nullptr;

  if (const auto failure = trial_failure(files, choice, config.plugins.watchdog, !is_shadow))
    throw InputError(failure->detail);
  return std::make_shared<Strategy>(choice, std::move(files), services);
}

void Reloader::keep_stages(const std::string& pool, StrategyChoice& choice, const Config& config) {
  if (!choice.states_stages) {
    dispatcher_.with([&](const Router& router, Time) {
      if (const Pool* running = router.pools().find(pool)) choice.with = running->strategy()->choice().with;
    });
    return;
  }
  check_tenants_of_stages(choice, "with", config);
  for (const PoolSpec& spec : config.router_settings().pools) {
    if (spec.name == pool) inherit_filters(spec.strategy, choice);
  }
}

io::Task<Reloader::Result> Reloader::swap(std::string pool, StrategyChoice choice) {
  Result result;
  try {
    co_await wait_for_turn();
    const Turn turn(turns_);
    std::shared_ptr<Strategy> strategy;
    const std::shared_ptr<const Config> config = config_.get();
    keep_stages(pool, choice, *config);
    const std::function<void()> load = [&] { strategy = prepare(pool, choice, *config); };
    co_await pool_.run(loop_, load);
    dispatcher_.with([&](Router& router, Time) {
      Pool* found = router.pools().find(pool);
      if (found == nullptr) throw InputError(fmt::format("the pool \"{}\" has gone", pool));
      if (!strategy) return found->pardon();
      router.swap_strategy(*found, std::move(strategy));
    });
    log::info("pool {} runs the strategy {}", pool, choice.full_name());
  } catch (const std::runtime_error& error) {
    result.error = error.what();
    log::warn("pool {} keeps its strategy: {}", pool, result.error);
  }
  co_return result;
}

io::Task<std::vector<std::string>> Reloader::reload_now() {
  co_await wait_for_turn();
  const Turn turn(turns_);
  Config fresh;
  std::vector<PoolChange> pools;
  const std::function<void()> load = [&] {
    fresh = read_();
    // An editor may have emptied the file, on its way to writing it.
    if (fresh.is_blank && !config_.get()->is_blank)
      throw InputError(fresh.source + ": it is empty; write {} if that is meant");
    if (config_.get()->tenants.requires_keys() && !fresh.tenants.requires_keys() && !fresh.states_auth)
      throw WithoutKeys(fresh.source + ": it has no keys, so anyone could call; write auth: {} if that is meant");
    if (!fresh.unset_variables.empty()) throw InputError(fresh.unset_variables.front());
    for (PoolSpec& spec : fresh.router_settings().pools) {
      PoolChange& change = pools.emplace_back();
      change.strategy = prepare(spec.name, spec.strategy, fresh);
      if (spec.shadow) change.shadow = prepare(spec.name, spec.shadow->strategy, fresh, true);
      change.spec = std::move(spec);
    }
  };
  co_await pool_.run(loop_, load);
  membership_.check(fresh);
  co_await membership_.stage(fresh);

  const RouterSettings settings = fresh.router_settings();
  dispatcher_.with([&](Router& router, Time) {
    router.set_pools(std::move(pools));
    router.set_policies(settings);
  });
  membership_.apply(fresh);
  apply_log_config(fresh.log);
  if (config_.get()->tenants.requires_keys() && !fresh.tenants.requires_keys())
    log::warn("the new config has no keys, so anyone may call the data port");
  const bool renames_models = fresh.models.rules() != config_.get()->models.rules();
  std::vector<std::string> needs_restart = config_.replace(std::move(fresh));
  const std::shared_ptr<const Config> config = config_.get();
  if (renames_models) dispatcher_.with([](Router& router, Time now) { router.end_model_waits(now); });
  co_await membership_.remove_all_but(*config);
  discovery_.apply(*config);
  co_return needs_restart;
}

io::Task<Reloader::Result> Reloader::reload() {
  KeysFrom keys = KeysFrom::config_file;
  Result result;
  try {
    result.needs_restart = co_await reload_now();
    log::info("reloaded the config");
    if (!result.needs_restart.empty()) log::warn("only a restart changes {}", listed(result.needs_restart));
  } catch (const std::runtime_error& error) {
    result.error = error.what();
    if (dynamic_cast<const WithoutKeys*>(&error) != nullptr) keys = KeysFrom::nowhere;
    ++counters_.reloads_failed;
    log::at(log::Level::error, "the reload failed, and nothing has changed but for keys: {}", result.error);
  }
  if (!result.error.empty()) co_await renew_keys(keys);
  ++counters_.reloads;
  co_return result;
}

io::Task<> Reloader::renew_keys(KeysFrom sources) {
  if (config_.get()->key_sources.empty() || loop_.stopping()) co_return;
  try {
    co_await wait_for_turn();
    const Turn turn(turns_);
    const std::shared_ptr<const Config> old = config_.get();
    Config fresh;
    std::vector<std::string> problems;
    const std::function<void()> read = [&] {
      fresh = *old;
      if (sources == KeysFrom::config_file) drop_unnamed_key_sources(fresh);
      if (sources == KeysFrom::nowhere) fresh.key_sources.clear();
      problems = read_keys_again(fresh);
    };
    co_await pool_.run(loop_, read);
    if (!problems.empty()) log::at(log::Level::error, "some keys do not work: {}", listed(problems, 8));
    if (fresh.key_sources == old->key_sources) co_return;
    config_.replace(std::move(fresh));
    log::info("the clients' keys have changed");
  } catch (const std::runtime_error& error) {
    log::warn("the clients' keys were not read again: {}", error.what());
  }
}

void Reloader::watch_keys() {
  key_watcher_.start("the watch on the files of keys", [this] { return look_at_keys(); });
}

io::Task<Time> Reloader::look_at_keys() {
  const std::shared_ptr<const Config> config = config_.get();
  if (std::ranges::none_of(config->key_sources, &KeySource::is_file_watched)) co_return io::now() + kIdleKeyInterval;
  std::uint64_t latest = 0;
  const std::function<void()> look = [&] { latest = stamp_of_key_files(*config); };
  co_await pool_.run(loop_, look);
  // The same twice, so that a file is not taken while it is being written.
  const bool is_steady = std::exchange(keys_seen_, latest) == latest;
  if (is_steady && latest != keys_loaded_) {
    keys_loaded_ = latest;
    co_await renew_keys(KeysFrom::running_config);
  }
  co_return io::now() + 2 * kWatchInterval;
}

void Reloader::watch(std::string path, std::string content) {
  watch_ = {std::move(path), content, std::move(content)};
  watcher_.start("the watch on the config", [this] { return look_at_file(); });
}

io::Task<Time> Reloader::look_at_file() {
  std::string latest;
  const std::function<void()> read = [&] { latest = watched_content(watch_.path) + watched_scripts(*config_.get()); };
  co_await pool_.run(loop_, read);
  // The same twice, so that a file is not taken while it is being written.
  const bool is_steady = latest == watch_.seen;
  const bool is_retry = latest == watch_.loaded;
  watch_.seen = latest;
  if (is_steady && (!is_retry || io::now() >= watch_.retry_at)) {
    watch_.loaded = latest;
    watch_.pause = is_retry ? std::min(2 * watch_.pause, kLongestPause) : 4 * kWatchInterval;
    const Result result = co_await reload();
    watch_.retry_at = result.error.empty() ? kNever : io::now() + watch_.pause;
  }
  co_return io::now() + kWatchInterval;
}

}  // namespace kvroute
