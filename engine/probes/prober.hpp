#pragma once

#include "engine/config/config.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/dispatch/node_tasks.hpp"
#include "engine/http/client.hpp"

namespace kvroute {

// Asks each worker for its models, its health and its metrics at every interval. One that has no health route is
// judged by /v1/models. For the loop of `client` alone.
class Prober {
 public:
  Prober(Dispatcher& router, http::Client& client, ProbeConfig config)
      : router_(router), client_(client), config_(std::move(config)) {}

  // Probes now and then at every interval. A worker that is watched already is probed now only if `again`.
  void watch(WorkerHandle handle, bool again = false);
  void forget(WorkerHandle handle) { tasks_.forget(handle); }
  // Whether each watched worker has been tried once.
  bool settled() const { return tasks_.all_tried(); }

 private:
  struct State {
    unsigned misses = 0;
    Time next_scrape;
    Time next_listing;  // Of a node that registered itself.
    int listing_intervals = 1;
    Time next_health_check;    // Put off for a worker that has no such route.
    double prompt_tokens = 0;  // Its engine's count, which only a restart lowers.
    bool serves_adapters = false;
    bool asleep = false;
  };
  using Tasks = NodeTasks<Worker, State>;

  io::Task<> keep_probing(WorkerHandle handle, Tasks::Shared task);
  io::Task<> probe(WorkerHandle handle, const WorkerSpec& spec, Tasks::Task& task);
  io::Task<> scrape(WorkerHandle handle, const WorkerSpec& spec, Tasks::Task& task);
  io::Task<http::Fetched> get(const WorkerSpec& worker, std::string_view route, io::Cancel& cancel);
  void note_models(WorkerHandle handle, const WorkerSpec& spec, const http::Fetched& reply, const State& state);
  void note_sleep(WorkerHandle handle, const WorkerSpec& spec, bool asleep, State& state);
  void note_health(WorkerHandle handle, const WorkerSpec& spec, const http::Fetched& reply, unsigned& misses);

  Dispatcher& router_;
  http::Client& client_;
  ProbeConfig config_;
  Tasks tasks_;
};

}  // namespace kvroute
