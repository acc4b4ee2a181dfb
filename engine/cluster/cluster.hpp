#pragma once

#include "engine/cluster/feed.hpp"
#include "engine/cluster/peers.hpp"
#include "engine/cluster/shared_registry.hpp"
#include "engine/control_plane/control_plane.hpp"

namespace kvroute {

// This router's part in a group of them: the registry that they share, and the bookings that they tell each other.
class Cluster {
 public:
  // Adds its routes to `plane`. Throws InputError.
  Cluster(const Config& config, Dispatcher& router, Directory& directory, ControlPlane& plane, Counters& counters,
          http::Client& client);

  // Each starts a part, and ends when that has caught up, or after a few seconds. `control` is the port as bound.
  io::Task<> join_registry(Url control);
  // Prefixes are kept only for workers that are known by then.
  io::Task<> join_peers();

 private:
  io::Task<> find_peers();
  io::Task<> resolve_names();
  void list_peers();
  http::Response status() const;

  const ClusterConfig& config_;
  io::Loop& loop_;
  Digest::Hello self_;
  std::optional<SharedRegistry> registry_;
  Feed feed_;
  Peers peers_;
  std::vector<std::vector<Url>> resolved_;  // For each of the config's peers.
  std::set<std::string> unknown_names_;
  bool has_resolved_ = false;
};

}  // namespace kvroute
