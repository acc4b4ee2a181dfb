#pragma once

#include "engine/membership/membership.hpp"
#include "engine/membership/registration.hpp"

namespace kvroute {

// The nodes that registered themselves. Each is alive for a time to live (TTL) after its last heartbeat. Thread: the
// control loop.
class Registrations {
 public:
  Registrations(const RegistryConfig& config, Membership& membership) : config_(config), membership_(membership) {}

  // Frees the nodes that have been expired for too long.
  void sweep();
  Duration sweep_interval() const { return std::min<Duration>(config_.keep_expired, std::chrono::seconds(1)); }

  const Registration* find(NodeKind kind, const std::string& id) const;
  // In order of first registration.
  std::vector<const Registration*> list(NodeKind kind, bool include_dead) const;
  // Requests booked on a worker, or those that it reports if more.
  std::uint32_t inflight(const Registration& node) const { return membership_.inflight(node.id); }
  bool is_alive(const Registration& node) const { return now() <= node.expires_at; }
  Time now() const { return membership_.clock().now(); }
  Duration ttl(NodeKind kind) const;

  // Its own, unless they name no model and the config attaches some.
  CapabilitiesPtr capabilities_of(const Registration& node) const;
  std::optional<Duration> heartbeat_interval() const { return config_.heartbeat; }
  // Rises with each change to what must outlast a restart.
  std::uint64_t revision() const { return revision_; }

  enum class Event { registered, seen, changed, restored };  // The first two renew the TTL.
  // Adds or replaces a node.
  [[nodiscard]] std::optional<Rejection> put(Registration node, Event event);
  // The quick way for a heartbeat that brings nothing but load: those of `keys` that are not null in `values`. False,
  // and nothing has changed, if the node needs a put().
  bool take_load(const Registration& node, const Json& values, std::initializer_list<const char*> keys);
  bool unregister(NodeKind kind, const std::string& id);

  // Whoever shares the registrations with other routers. With one, a node's life ends only by expire_at().
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void was_put(const Registration& node, Event event) = 0;
    virtual void unregistered(NodeKind kind, const std::string& id) = 0;
  };
  void observe(Observer& observer) { observer_ = &observer; }
  // As put() and unregister(), for what another router has learned. The observer is not told.
  [[nodiscard]] std::optional<Rejection> take(Registration node, Event event);
  bool remove(NodeKind kind, const std::string& id);
  void expire_at(NodeKind kind, const std::string& id, Time when);

 private:
  using Key = std::pair<NodeKind, std::string>;

  // Whether a heartbeat can change nothing of how the router treats the node, but by what the heartbeat says.
  bool is_steady(const Registration& node) const { return is_alive(node) && !node.shares_control_port; }
  void renew(Registration& known);
  void note_seen(Registration& node) const;
  std::vector<Registration*> rivals_of(const Registration& node);
  std::uint16_t control_port_of(const Registration& node) const;
  // A live instance at another address that has the same control port, if there is one. A call could reach either.
  const Registration* sharer_with(const Registration& node) const;
  void forget_control_port(Registration& node);
  void note_shared_control_port(const Registration& node);
  void publish(Registration& node, Event event = Event::changed,
               Membership::Arrival arrival = Membership::Arrival::stays);

  const RegistryConfig& config_;
  Membership& membership_;
  Observer* observer_ = nullptr;
  std::map<Key, Registration> nodes_;
  std::map<std::string, std::set<Registration*>> by_control_address_;
  std::uint64_t serial_ = 0;
  std::uint64_t revision_ = 0;
};

}  // namespace kvroute
