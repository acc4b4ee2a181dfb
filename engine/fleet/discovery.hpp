#pragma once

#include "engine/dispatch/counters.hpp"
#include "engine/fleet/endpoint_slices.hpp"
#include "engine/fleet/fleet.hpp"

namespace kvroute {

// Keeps each pool's workers in step with a DNS name or a Kubernetes Service. While its source fails, a pool keeps the
// workers that it has. For the control loop alone.
class Discovery {
 public:
  Discovery(Fleet& fleet, Counters& counters, io::Loop& loop) : fleet_(fleet), counters_(counters), loop_(loop) {}

  // A source that is the same as before goes on, with the pool's new defaults.
  void apply(const Config& config);
  // Whether each source has been tried once.
  bool settled() const;

 private:
  struct Source {
    Source(io::Loop& loop, DiscoveryConfig given) : config(std::move(given)), wake(loop) {}
    const DiscoveryConfig config;
    WorkerSpec defaults;
    io::Signal wake;
    io::Cancel cancel;
    std::optional<std::vector<Found>> found;
    std::string problem;
    std::vector<std::string> left_out;
  };
  struct Server {
    std::string pool;
    Found found;
    std::vector<std::string> workers;
  };
  // A client's sweep may outlast its source, so these stay. There is one for each authority that a config has named.
  struct Api {
    Api(io::Loop& loop, const std::string& ca_file)
        : tls(io::Tls::Role::client, {.authority = ca_file}), client(loop, std::chrono::seconds(5), &tls) {}
    io::Tls tls;
    http::Client client;
  };

  io::Task<> follow_name(std::shared_ptr<Source> source);
  io::Task<> follow_service(std::shared_ptr<Source> source);
  void note_problem(Source& source, std::string problem);
  void take(Source& source, const std::vector<Found>& all);
  // `again` describes even the known ones anew.
  void sync(Source& source, bool again);
  void remove_workers(const Server& server, const std::vector<std::string>& except = {});

  Fleet& fleet_;
  Counters& counters_;
  io::Loop& loop_;
  std::map<std::string, std::shared_ptr<Source>> sources_;  // By pool.
  std::map<std::string, Server> servers_;                   // By id.
  std::map<std::string, Api> apis_;
};

}  // namespace kvroute
