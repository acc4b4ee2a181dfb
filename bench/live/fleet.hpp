#pragma once

#include <deque>

#include "bench/live/kdn_service.hpp"
#include "bench/live/worker_service.hpp"
#include "engine/io/threads.hpp"

namespace kvroute::bench {

// Simulated workers, and KDNs if the workload has documents, on free loopback ports for as long as this lives.
class Fleet {
 public:
  Fleet(const FleetSettings& settings, const Workload& workload);
  ~Fleet() { thread_.stop(); }

  // The config of a router for this fleet.
  const std::string& router_config() const { return config_; }

 private:
  Url serve(http::Service& service);

  static constexpr int kMostSockets = 8192;

  zmq::context_t sockets_{1, kMostSockets};
  io::LoopThreads thread_{1};
  Neighbours neighbours_;
  std::deque<WorkerService> workers_;
  std::deque<KdnService> kdns_;
  std::deque<http::Server> servers_;
  std::string config_;
};

}  // namespace kvroute::bench
