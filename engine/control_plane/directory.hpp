#pragma once

#include "engine/control_plane/registration.hpp"
#include "engine/knowledge/refresher.hpp"
#include "engine/probes/prober.hpp"

namespace kvroute {

// The nodes that registered themselves, and their leases. It keeps the registry in step. For the control loop alone.
class Directory {
 public:
  Directory(const RegistryConfig& config, Dispatcher& router, Prober& prober, Refresher& refresher)
      : config_(config), router_(router), prober_(prober), refresher_(refresher) {}

  // Frees expired nodes, until the loop stops.
  io::Task<> sweep(io::Loop& loop);

  const Registration* find(NodeKind kind, const std::string& id) const;
  // In order of first registration.
  std::vector<const Registration*> list(NodeKind kind, bool include_dead) const;
  // Requests booked on a worker, or those that it reports if more.
  std::uint32_t inflight(const Registration& node) const;
  Duration ttl(NodeKind kind) const;

  // Its own, unless they name no model and the config attaches some.
  CapabilitiesPtr capabilities_of(const Registration& node) const;
  std::optional<Duration> heartbeat_interval() const { return config_.heartbeat; }
  // Rises with each change to what must outlast a restart.
  std::uint64_t revision() const { return revision_; }

  enum class Event { registered, seen, changed, restored };  // The first two renew the lease.
  // Adds or replaces a node. Throws an HttpError if its id is another node's, or there is no room.
  void put(Registration node, Event event);
  // The quick way for a heartbeat that brings nothing but load: those of `keys` that are not null in `values`. False,
  // and nothing has changed, if the node needs a put().
  bool take_load(const Registration& node, const Json& values, std::initializer_list<const char*> keys);
  bool unregister(NodeKind kind, const std::string& id);

  // Whoever shares the directory with other routers. With one, a node's lease ends only by expire_at().
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void was_put(const Registration& node, Event event) = 0;
    virtual void unregistered(NodeKind kind, const std::string& id) = 0;
  };
  void observe(Observer& observer) { observer_ = &observer; }
  // As put() and unregister(), for what another router has learned. The observer is not told.
  void take(Registration node, Event event);
  bool remove(NodeKind kind, const std::string& id);
  void expire_at(NodeKind kind, const std::string& id, Time when);

 private:
  using Key = std::pair<NodeKind, std::string>;

  void admit(const Registration& node);
  void renew(Registration& known);
  Time lease_end(NodeKind kind) const { return observer_ != nullptr ? kNever : io::now() + ttl(kind); }
  std::vector<Registration*> rivals_of(const Registration& node, Url Registration::* address);
  void publish(Registration& node, Event event, bool is_back);

  const RegistryConfig& config_;
  Dispatcher& router_;
  Prober& prober_;
  Refresher& refresher_;
  Observer* observer_ = nullptr;
  std::map<Key, Registration> nodes_;
  std::uint64_t serial_ = 0;
  std::uint64_t revision_ = 0;
};

}  // namespace kvroute
