#pragma once

#include <cassert>
#include <set>

#include "engine/config/config.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/dispatch/node_tasks.hpp"

namespace kvroute {

struct Clock {
  std::function<Time()> now = io::now;
  std::function<double()> unix_seconds = io::unix_seconds;
};

// Why a node was not let in.
struct Rejection {
  enum class Reason { id_taken, no_room, too_large };
  Reason reason;
  std::string message;
};

// The only code that adds nodes to the registry or removes them, and that starts and ends their probes and refreshes.
// The config, the API, discovery and registrations all come through here. Thread: the control loop.
class Membership {
 public:
  Membership(Dispatcher& dispatcher, NodeWatcher<Worker>& prober, NodeWatcher<Kdn>& refresher, io::Loop& loop,
             Clock clock = {})
      : dispatcher_(dispatcher), prober_(prober), refresher_(refresher), loop_(loop), clock_(std::move(clock)) {}

  // Throws InputError if a node that registered itself has one of the config's ids.
  void check(const Config& config) const;
  // A config is taken in three steps, so that a reload that replaces every worker leaves no gap. The first adds the
  // nodes with new ids and awaits their first probes. Those workers get no requests until the second, which puts all of
  // its nodes in force. The third awaits the probes of any that have moved, and removes those that it no longer has.
  io::Task<> stage(const Config& config);
  void apply(const Config& config);
  io::Task<> remove_all_but(const Config& config);
  bool is_in_config(const std::string& id) const { return configured_workers_.contains(id); }

  // Adds or replaces a server's workers, which no reload removes. Each gets requests once it has passed a health check.
  [[nodiscard]] std::optional<Rejection> add(const WorkerSpec& server);
  // Both are false if there is no such worker. One that registered itself can be drained, and not removed.
  bool remove(const std::string& id);
  enum class Drain { ordered, unready, staged };  // A worker drains while it has any reason.
  bool set_draining(const std::string& id, Drain reason, bool draining);

  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void arrived(const std::string& id) = 0;
    virtual void left(const std::string& id) = 0;
  };
  // Of workers.
  void observe(Observer& observer) { observer_ = &observer; }

  // For the nodes that register themselves.
  enum class Arrival { stays, returns, restarts };
  [[nodiscard]] std::optional<Rejection> check_new_worker(const std::string& id) const;
  [[nodiscard]] std::optional<Rejection> check_new_kdn(const std::string& id) const;
  void put(WorkerSpec spec, const update::Heartbeat<WorkerLoad>& heartbeat, Arrival arrival);
  void put(KdnSpec spec, const update::Heartbeat<KdnLoad>& heartbeat, Arrival arrival);
  // The node must be there, in these six.
  // Requests for knowledge wait for this KDN until then, or until it is alive and indexed.
  void await_kdn(const std::string& id, Time until);
  void renew(const std::string& id, const update::Heartbeat<WorkerLoad>& heartbeat);
  void renew(const std::string& id, const update::Heartbeat<KdnLoad>& heartbeat);
  void remove_worker(const std::string& id);
  void remove_kdn(const std::string& id);
  std::uint32_t inflight(const std::string& id) const;

  // Ends when each node has been tried once, or after a second. A node that hangs costs no more.
  io::Task<> first_probes();
  // Workers that come from now on are new to a running fleet.
  void started() { is_running_ = true; }
  const Clock& clock() const { return clock_; }

 private:
  // Runs `work(router)` under the lock.
  template <class Work>
  auto with_router(Work work) const {
    assert(loop_.is_current());
    return dispatcher_.with([&](Router& router, Time) { return work(router); });
  }
  void put_named(const WorkerSpec& spec);
  void put_named(const KdnSpec& spec);

  Dispatcher& dispatcher_;
  NodeWatcher<Worker>& prober_;
  NodeWatcher<Kdn>& refresher_;
  io::Loop& loop_;
  Clock clock_;
  bool is_running_ = false;
  std::set<std::string> configured_workers_, configured_kdns_;
  std::set<std::pair<std::string, Drain>> drains_;
  Observer* observer_ = nullptr;
};

}  // namespace kvroute
