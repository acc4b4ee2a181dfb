#pragma once

#include "engine/http/client.hpp"
#include "engine/runtime/node_tasks.hpp"
#include "engine/runtime/shared_router.hpp"

namespace kvroute {

// Asks each worker for /v1/models at every interval, which tells its models and whether it is up, and for its
// /metrics. For the loop of `client` alone.
class Prober {
 public:
  Prober(SharedRouter& router, http::Client& client, Duration interval, bool scrapes)
      : router_(router), client_(client), interval_(interval), scrapes_(scrapes) {}

  // Probes now and then at every interval. A worker that is watched already is probed now only if `again`.
  void watch(WorkerHandle handle, bool again = false);
  void forget(WorkerHandle handle) { tasks_.forget(handle); }
  // Whether each watched worker has been tried once.
  bool settled() const { return tasks_.all_tried(); }

 private:
  struct State {
    unsigned misses = 0;
    Time next_scrape;
  };
  using Tasks = NodeTasks<Worker, State>;

  io::Task<> keep_probing(WorkerHandle handle, Tasks::Shared task);
  io::Task<> probe(WorkerHandle handle, const WorkerSpec& spec, Tasks::Task& task);
  io::Task<> scrape(WorkerHandle handle, const WorkerSpec& spec, Tasks::Task& task);
  io::Task<http::Fetched> get(const WorkerSpec& worker, std::string_view route, io::Cancel& cancel);
  void note_health(WorkerHandle handle, const WorkerSpec& spec, const http::Fetched& reply, unsigned& misses);

  SharedRouter& router_;
  http::Client& client_;
  Duration interval_;
  bool scrapes_;
  Tasks tasks_;
};

}  // namespace kvroute
