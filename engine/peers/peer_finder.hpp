#pragma once

#include <set>

#include "engine/peers/peers.hpp"

namespace kvroute {

// Keeps the list of other routers up to date, from the config's names and from etcd. Thread: the control loop.
class PeerFinder {
 public:
  // `advertised` gives the routers that etcd knows.
  PeerFinder(const std::vector<Url>& names, std::function<std::vector<Url>()> advertised, Peers& peers, io::Loop& loop)
      : names_(names),
        advertised_(std::move(advertised)),
        peers_(peers),
        loop_(loop),
        resolver_(loop),
        lister_(loop),
        resolved_(names.size()) {}

  // Ends when it has caught up with a peer, or after three seconds. Prefixes are kept only for workers known by then.
  io::Task<> start();
  const std::set<std::string>& unknown_names() const { return unknown_names_; }

 private:
  io::Task<Time> resolve_names();
  void list_peers();

  const std::vector<Url>& names_;
  std::function<std::vector<Url>()> advertised_;
  Peers& peers_;
  io::Loop& loop_;
  io::Periodic resolver_, lister_;
  std::vector<std::vector<Url>> resolved_;  // For each name.
  std::set<std::string> unknown_names_;
};

}  // namespace kvroute
