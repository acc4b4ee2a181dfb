#pragma once

#include "engine/http/client.hpp"
#include "engine/runtime/shared_router.hpp"

namespace kvroute {

// Asks each worker for /v1/models at every interval, which tells its models and whether it is up. For the loop of
// `client` alone.
class Prober {
 public:
  Prober(SharedRouter& router, http::Client& client, Duration interval)
      : router_(router), client_(client), interval_(interval) {}

  // Probes now, and then until the worker leaves the registry.
  void watch(WorkerHandle handle);
  // Whether each watched worker has been tried once.
  bool settled() const { return untried_ == 0; }

 private:
  io::Task<> keep_probing(WorkerHandle handle);
  io::Task<http::Fetched> get(const WorkerSpec& worker, std::string_view route);
  void note_health(WorkerHandle handle, const WorkerSpec& spec, const http::Fetched& reply, unsigned& misses);

  SharedRouter& router_;
  http::Client& client_;
  Duration interval_;
  std::size_t untried_ = 0;
};

}  // namespace kvroute
