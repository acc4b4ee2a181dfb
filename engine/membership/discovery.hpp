#pragma once

#include "engine/dispatch/counters.hpp"
#include "engine/membership/kubernetes.hpp"
#include "engine/membership/membership.hpp"

namespace kvroute {

// Keeps each pool's workers in step with a DNS name, a Service or an InferencePool. While its source fails, a pool
// keeps the workers that it has. Thread: the control loop.
class Discovery {
 public:
  Discovery(Membership& membership, Counters& counters, io::Loop& loop)
      : membership_(membership), counters_(counters), loop_(loop) {}

  // A source that is the same as before goes on, with the pool's new defaults.
  void apply(const Config& config);
  // Whether each source has been tried once.
  bool has_tried_all() const;

 private:
  struct Source {
    Source(io::Loop& loop, DiscoveryConfig given) : config(std::move(given)), periodic(loop) {}
    const DiscoveryConfig config;
    WorkerSpec defaults;
    io::Periodic periodic;
    std::unique_ptr<KubernetesSource> kubernetes;
    Duration pause{};  // Before the API server is called again.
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

  io::Task<Time> follow_name(Source& source);
  io::Task<Time> follow_kubernetes(Source& source);
  void note_problem(Source& source, std::string problem);
  void take(Source& source, const std::vector<Found>& all);
  enum class Sync { changes, all };
  void sync(Source& source, Sync which);
  void remove_workers(const Server& server, const std::vector<std::string>& except = {});

  Membership& membership_;
  Counters& counters_;
  io::Loop& loop_;
  std::map<std::string, std::shared_ptr<Source>> sources_;  // By pool.
  std::map<std::string, Server> servers_;                   // By id.
  std::map<std::string, Api> apis_;
};

}  // namespace kvroute
