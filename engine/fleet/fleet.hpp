#pragma once

#include <set>

#include "engine/knowledge/refresher.hpp"
#include "engine/probes/prober.hpp"

namespace kvroute {

// Takes a KDN that is there out of the router, and ends its refreshes.
void remove_kdn(Dispatcher& router, Refresher& refresher, const std::string& id);

// The nodes that an operator has named: in the config, by the API or through discovery. For the control loop alone.
class Fleet {
 public:
  Fleet(Dispatcher& router, Prober& prober, Refresher& refresher, io::Loop& loop)
      : router_(router), prober_(prober), refresher_(refresher), loop_(loop) {}

  // Throws InputError if a node that registered itself has one of the config's ids.
  void check(const Config& config) const;
  // Adds the config's nodes, waits up to a second for their first probes, and then removes those that it no longer
  // has. So a reload that replaces every worker leaves no gap.
  io::Task<> apply(const Config& config);

  // Adds or replaces a server's workers, which no reload removes. Each gets requests once it has passed a health check.
  enum class Added { yes, id_taken, no_room };
  Added add(const WorkerSpec& server);
  // Both are false if there is no such worker. One that registered itself can be drained, and not removed.
  bool remove(const std::string& id);
  bool set_draining(const std::string& id, bool draining);

  // Ends when each node has been tried once, or after a second. A node that hangs costs no more.
  io::Task<> first_probes();

  // Workers that come from now on are new to a running fleet.
  void started() { running_ = true; }
  bool is_in_config(const std::string& id) const { return workers_.contains(id); }

 private:
  void put(const WorkerSpec& spec);

  Dispatcher& router_;
  Prober& prober_;
  Refresher& refresher_;
  io::Loop& loop_;
  bool running_ = false;
  std::set<std::string> workers_, kdns_;  // Those of the config.
};

}  // namespace kvroute
