#pragma once

#include "engine/config/config.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/dispatch/node_tasks.hpp"
#include "engine/engines/engine_kind.hpp"
#include "engine/http/client.hpp"
#include "engine/probes/traits_probe.hpp"

namespace kvroute {

// A route that a worker lacks, or whose answer seldom changes, is asked once in so many intervals.
inline constexpr int kIntervalsWithoutRoute = 15;

struct ProbeState {
  unsigned misses = 0;
  unsigned silences = 0;  // Probes in a row that have timed out.
  Time silent_since;
  Time next_large_listing;
  Time next_scrape;
  Time next_listing;  // Of a node that registered itself.
  int listing_intervals = 1;
  Time next_health_check;  // Put off for a worker that has no such route.
  std::optional<std::uint64_t> instance;
  bool serves_adapters = false;
  bool asleep = false, paused = false;
  Time scheduler_seen_at;  // During a pause.

  Engine engine = Engine::unnamed;
  std::string listed_name;  // Of its first model.
  Time next_setup;
  EngineSetup setup;
  CacheShape cache_in_metrics;
  std::optional<EventSource> source;  // Of the KV events that we follow.

  bool is_measuring = false;
  unsigned failed_measures = 0;
  std::uint32_t measured_epoch = 0;
  Time next_measure, next_spot_check;
  std::size_t spot_checks = 0;
  std::string_view version_route;
  Time next_version_page;  // Put off for a worker that has none.

  void hurry() {
    next_listing = next_large_listing = next_setup = next_version_page = {};
    listing_intervals = 1;
  }
};

// Asks each worker for its models, its health and its metrics at every interval, and now and then for its setup.
// One that may give or take KV is measured for the gate in each epoch of its weights.
// One that has no health route is judged by /v1/models. Thread: the loop of `client`.
class Prober final : public NodeTasks<Worker, ProbeState> {
 public:
  // Is called at each probe of a worker that has answered neither probes nor requests since some time.
  using OnFrozen = std::function<void(WorkerHandle, Time silent_since)>;
  // Is called when the source of a worker's KV events has changed.
  using OnSource = std::function<void(WorkerHandle, std::optional<EventSource>, std::optional<std::uint32_t> rank)>;
  Prober(Dispatcher& dispatcher, http::Client& client, ProbeConfig config, OnFrozen on_frozen, OnSource on_source)
      : NodeTasks(client.loop(), "a worker's probes"),
        dispatcher_(dispatcher),
        client_(client),
        config_(std::move(config)),
        on_frozen_(std::move(on_frozen)),
        on_source_(std::move(on_source)) {}

  // For a worker whose epoch has ended. It does nothing if the worker has left.
  void measure_soon(WorkerHandle handle);
  bool has_tried_all() const override { return measuring_ == 0 && NodeTasks::has_tried_all(); }

 private:
  io::Task<Time> step(Task& task) override;
  io::Task<> probe(const WorkerSpec& spec, Task& task);
  io::Task<> check_health(const WorkerSpec& spec, Task& task);
  io::Task<> scrape(const WorkerSpec& spec, Task& task);
  io::Task<> read_setup(const WorkerSpec& spec, Task& task);
  void follow_events(const WorkerSpec& spec, Task& task);
  io::Task<> read_pause(const WorkerSpec& spec, Task& task);
  io::Task<> read_version(const WorkerSpec& spec, Task& task);
  void measure_if_due(Task& task);
  io::Task<> measure(std::shared_ptr<Task> task, TraitsOrder order);
  io::Task<http::Fetched> get(const WorkerSpec& worker, std::string_view route, Task& task, Duration leeway = {});
  io::Task<> note_models(const WorkerSpec& spec, const http::Fetched& reply, Task& task);
  void note_cache(const Task& task);
  void note_sleep(const WorkerSpec& spec, bool asleep, Task& task);
  void note_silence(bool is_silent, Time asked, Task& task);
  void note_health(const WorkerSpec& spec, const http::Fetched& reply, Task& task);

  Dispatcher& dispatcher_;
  http::Client& client_;
  ProbeConfig config_;
  OnFrozen on_frozen_;
  OnSource on_source_;
  std::size_t measuring_ = 0;
};

}  // namespace kvroute
