#include "engine/membership/registrations.hpp"

namespace kvroute {
namespace {

// Heartbeats merge into `meta`, which would otherwise grow without end.
constexpr std::size_t kMaxRecordBytes = 1 << 20;

bool differ_in_load_alone(const Registration& a, const Registration& b) {
  return a.capabilities == b.capabilities && a.contradicted == b.contradicted && a.fields == b.fields &&
         member(a.reports, "links") == member(b.reports, "links");
}

template <class Load>
update::Heartbeat<Load> heartbeat_of(const Registration& node, Load load, Registrations::Event event) {
  return {load, node.expires_at, node.contradicted, event != Registrations::Event::changed};
}

}  // namespace

const Registration* Registrations::find(NodeKind kind, const std::string& id) const {
  const auto found = nodes_.find({kind, id});
  return found == nodes_.end() ? nullptr : &found->second;
}

std::vector<const Registration*> Registrations::list(NodeKind kind, bool include_dead) const {
  std::vector<const Registration*> found;
  for (const auto& [key, node] : nodes_) {
    if (node.kind == kind && (include_dead || is_alive(node))) found.push_back(&node);
  }
  std::ranges::sort(found, {}, &Registration::serial);
  return found;
}

Duration Registrations::ttl(NodeKind kind) const {
  if (kind == NodeKind::instance) return config_.ttl;
  return (kind == NodeKind::proxy ? config_.proxy_ttl : config_.kdn_ttl).value_or(config_.ttl);
}

CapabilitiesPtr Registrations::capabilities_of(const Registration& node) const {
  const auto attached = config_.nodes.find(node.id);
  if (attached == config_.nodes.end() || !attached->second.capabilities) return node.capabilities;
  return node.capabilities && node.capabilities->names_model() ? node.capabilities : attached->second.capabilities;
}

// The live nodes that claim the same address as `node` and another fingerprint. One process answers there.
std::vector<Registration*> Registrations::rivals_of(const Registration& node) {
  std::vector<Registration*> rivals;
  const CapabilitiesPtr own = capabilities_of(node);
  if (!own) return rivals;
  for (auto& [key, other] : nodes_) {
    if (other.address.port != node.address.port || other.address != node.address || !is_alive(other)) continue;
    if (const CapabilitiesPtr theirs = capabilities_of(other); theirs && theirs->fingerprint() != own->fingerprint())
      rivals.push_back(&other);
  }
  return rivals;
}

std::uint16_t Registrations::control_port_of(const Registration& node) const {
  if (node.kind != NodeKind::instance) return 0;
  const auto attached = config_.nodes.find(node.id);
  if (attached != config_.nodes.end() && attached->second.control_port != 0) return attached->second.control_port;
  return control_port_in(member(node.fields, "meta")).value_or(0);
}

const Registration* Registrations::sharer_with(const Registration& node) const {
  const auto all = by_control_address_.find(node.control_address.authority());
  if (all == by_control_address_.end()) return nullptr;
  const auto other = std::ranges::find_if(
      all->second, [&](const Registration* each) { return each->address != node.address && is_alive(*each); });
  return other == all->second.end() ? nullptr : *other;
}

void Registrations::forget_control_port(Registration& node) {
  const auto all = by_control_address_.find(node.control_address.authority());
  if (all != by_control_address_.end() && all->second.erase(&node) != 0 && all->second.empty())
    by_control_address_.erase(all);
}

bool Registrations::take_load(const Registration& node, const Json& values, std::initializer_list<const char*> keys) {
  if (!is_steady(node)) return false;
  Registration& known = nodes_.at({node.kind, node.id});
  for (const char* key : keys) {
    if (const Json& value = member(values, key); !value.is_null()) known.reports[key] = value;
  }
  renew(known);
  if (observer_ != nullptr) observer_->was_put(known, Event::seen);
  return true;
}

void Registrations::note_seen(Registration& node) const {
  node.was_alive = true;
  node.last_seen_at = membership_.clock().unix_seconds();
  node.expires_at = observer_ != nullptr ? kNever : now() + ttl(node.kind);
}

void Registrations::renew(Registration& known) {
  note_seen(known);
  if (known.kind == NodeKind::kdn)
    return membership_.renew(known.id, heartbeat_of(known, known.kdn_load(), Event::seen));
  membership_.renew(known.id, heartbeat_of(known, known.worker_load(), Event::seen));
}

std::optional<Rejection> Registrations::put(Registration node, Event event) {
  if (to_text(node.fields).size() + to_text(node.reports).size() > kMaxRecordBytes)
    return Rejection{Rejection::Reason::too_large, "a node's record may not be over 1 MiB"};
  const Key key{node.kind, node.id};
  if (std::optional<Rejection> rejection = take(std::move(node), event)) return rejection;
  const Registration& stored = nodes_.at(key);
  if (observer_ != nullptr) observer_->was_put(stored, event);
  if (event != Event::registered) return std::nullopt;
  // A process that came back under a new id must not be vouched for by its old record.
  for (const Registration* rival : rivals_of(stored)) {
    Registration replaced = *rival;
    replaced.contradicted = true;
    std::ignore = put(std::move(replaced), Event::changed);  // It is in already.
  }
  return std::nullopt;
}

void Registrations::expire_at(NodeKind kind, const std::string& id, Time when) {
  const auto found = nodes_.find({kind, id});
  if (found == nodes_.end() || found->second.expires_at <= when) return;
  found->second.expires_at = when;
  publish(found->second);
}

std::optional<Rejection> Registrations::take(Registration node, Event event) {
  const Registration* known = find(node.kind, node.id);
  if (event == Event::seen && known != nullptr && is_steady(*known) && differ_in_load_alone(*known, node)) {
    Registration& stored = nodes_.at({node.kind, node.id});
    stored.reports = std::move(node.reports);
    renew(stored);
    return std::nullopt;
  }
  if (known == nullptr) {
    std::optional<Rejection> rejection =
        node.kind == NodeKind::kdn ? membership_.check_new_kdn(node.id) : membership_.check_new_worker(node.id);
    if (rejection) return rejection;
  }
  node.serial = known != nullptr ? known->serial : ++serial_;
  if (known != nullptr) node.registered_at = known->registered_at;
  using enum Membership::Arrival;
  const auto arrival =
      event == Event::registered ? restarts : (event == Event::seen && !is_alive(node) ? returns : stays);
  if (event == Event::restored) {
    node.expires_at = now() - Duration(1);
    node.kept_until = now() + ttl(node.kind);
  } else if (event != Event::changed) {
    note_seen(node);
    if (node.registered_at == 0) node.registered_at = node.last_seen_at;
  }
  if (event == Event::registered)
    log::info("{} {} registered at {}", name_of(node.kind), node.id, node.url().authority());
  node.durable = node.durable_text();
  if (known == nullptr || known->durable != node.durable) ++revision_;
  const Key key{node.kind, node.id};
  node.address = node.url();
  node.control_address = {node.address.host, control_port_of(node)};
  const bool is_newcomer = known == nullptr || arrival != stays || known->control_address != node.control_address;
  if (known != nullptr) forget_control_port(nodes_.at(key));
  Registration& stored = nodes_.insert_or_assign(key, std::move(node)).first->second;
  if (stored.control_address.port != 0) by_control_address_[stored.control_address.authority()].insert(&stored);
  publish(stored, event, arrival);
  if (event == Event::restored && stored.kind == NodeKind::kdn && observer_ == nullptr)
    membership_.await_kdn(stored.id, stored.kept_until);
  if (stored.shares_control_port && is_newcomer && is_alive(stored)) note_shared_control_port(stored);
  return std::nullopt;
}

void Registrations::note_shared_control_port(const Registration& node) {
  static log::Throttle lines;
  if (lines.allows()) {
    log::warn(
        "instances {} and {} share the control port {}, so neither will load KV; set meta.control_port, or "
        "registry.nodes.ID.control_port",
        node.id, sharer_with(node)->id, node.control_address.authority());
  }
  for (Registration* other : by_control_address_.at(node.control_address.authority())) {
    if (!other->shares_control_port) publish(*other);
  }
}

void Registrations::publish(Registration& node, Event event, Membership::Arrival arrival) {
  const KvIdentity identity(capabilities_of(node));
  const auto attached = config_.nodes.find(node.id);
  if (node.kind == NodeKind::kdn) {
    KdnSpec kdn{node.id, node.url(), identity};
    if (attached != config_.nodes.end()) kdn.tenants = attached->second.tenants;
    return membership_.put(std::move(kdn), heartbeat_of(node, node.kdn_load(), event), arrival);
  }
  WorkerSpec spec = node.worker_spec();
  spec.identity = identity;
  if (attached != config_.nodes.end()) {
    spec.api_key = attached->second.api_key;
    spec.pool = attached->second.pool;
    spec.role = attached->second.role;
    spec.transfer = attached->second.transfer;
  }
  if (node.kind == NodeKind::instance) take_transfer_meta(member(node.fields, "meta"), spec);
  node.shares_control_port = sharer_with(node) != nullptr;
  if (!node.shares_control_port) spec.control_port = node.control_address.port;
  membership_.put(std::move(spec), heartbeat_of(node, node.worker_load(), event), arrival);
}

bool Registrations::unregister(NodeKind kind, const std::string& id) {
  const bool was_known = remove(kind, id);
  if (was_known && observer_ != nullptr) observer_->unregistered(kind, id);
  return was_known;
}

bool Registrations::remove(NodeKind kind, const std::string& id) {
  const auto node = nodes_.find({kind, id});
  if (node == nodes_.end()) return false;
  forget_control_port(node->second);
  nodes_.erase(node);
  ++revision_;
  if (kind == NodeKind::kdn) {
    membership_.remove_kdn(id);
  } else {
    membership_.remove_worker(id);
  }
  log::info("{} {} left", name_of(kind), id);
  return true;
}

void Registrations::sweep() {
  const Time time = now();
  std::vector<std::pair<Time, Key>> expired;
  for (auto& [key, node] : nodes_) {
    if (std::exchange(node.was_alive, time <= node.expires_at) && !node.was_alive)
      log::warn("{} {} has expired: its heartbeats have stopped", name_of(node.kind), node.id);
    if (time > node.expires_at && time > node.kept_until) expired.emplace_back(node.expires_at, key);
  }
  std::ranges::sort(expired, std::greater());
  for (std::size_t newer = 0; newer < expired.size(); ++newer) {
    const auto& [since, key] = expired[newer];
    if (newer >= config_.max_expired || time - since > config_.keep_expired) remove(key.first, key.second);
  }
}

}  // namespace kvroute
