#include "engine/control_plane/directory.hpp"

#include "engine/control_plane/control_plane.hpp"
#include "engine/fleet/fleet.hpp"

namespace kvroute {
namespace {

// Heartbeats merge into `meta`, which would otherwise grow without end.
constexpr std::size_t kMaxRecordBytes = 1 << 20;

// Whether a heartbeat can change nothing of how the router treats it, but by what the heartbeat says.
bool is_steady(const Registration& node) { return io::now() <= node.expires_at && !node.shares_control_port; }

bool differ_in_load_alone(const Registration& a, const Registration& b) {
  return a.capabilities == b.capabilities && a.contradicted == b.contradicted && a.fields == b.fields &&
         member(a.reports, "links") == member(b.reports, "links");
}

}  // namespace

const Registration* Directory::find(NodeKind kind, const std::string& id) const {
  const auto found = nodes_.find({kind, id});
  return found == nodes_.end() ? nullptr : &found->second;
}

std::vector<const Registration*> Directory::list(NodeKind kind, bool include_dead) const {
  std::vector<const Registration*> found;
  const Time now = io::now();
  for (const auto& [key, node] : nodes_) {
    if (node.kind == kind && (include_dead || now <= node.expires_at)) found.push_back(&node);
  }
  std::ranges::sort(found, {}, &Registration::serial);
  return found;
}

std::uint32_t Directory::inflight(const Registration& node) const {
  return router_.with(
      [&](const Router& router, Time) { return router.registry().workers().find(node.id)->inflight(); });
}

Duration Directory::ttl(NodeKind kind) const {
  if (kind == NodeKind::instance) return config_.ttl;
  return (kind == NodeKind::proxy ? config_.proxy_ttl : config_.kdn_ttl).value_or(config_.ttl);
}

CapabilitiesPtr Directory::capabilities_of(const Registration& node) const {
  const auto attached = config_.nodes.find(node.id);
  if (attached == config_.nodes.end() || !attached->second.capabilities) return node.capabilities;
  return node.capabilities && node.capabilities->names_model() ? node.capabilities : attached->second.capabilities;
}

// The live nodes that claim the same address as `node` and another fingerprint. One process answers there.
std::vector<Registration*> Directory::rivals_of(const Registration& node, Url Registration::* address) {
  std::vector<Registration*> rivals;
  const CapabilitiesPtr own = capabilities_of(node);
  if (!own || (node.*address).port == 0) return rivals;
  for (auto& [key, other] : nodes_) {
    if ((other.*address).port != (node.*address).port || other.*address != node.*address ||
        io::now() > other.expires_at)
      continue;
    if (const CapabilitiesPtr theirs = capabilities_of(other); theirs && theirs->fingerprint() != own->fingerprint())
      rivals.push_back(&other);
  }
  return rivals;
}

void Directory::admit(const Registration& node) {
  const bool is_kdn = node.kind == NodeKind::kdn;
  const auto [taken, full] = router_.with([&](const Router& router, Time) {
    const auto state = [&](const auto& table, std::size_t limit) {
      return std::pair(table.find(node.id) != nullptr, table.all().size() >= limit);
    };
    return is_kdn ? state(router.registry().kdns(), kMaxKdns) : state(router.registry().workers(), kMaxWorkers);
  });
  if (taken) {
    throw HttpError{detail_response(
        409, fmt::format("the id \"{}\" belongs to a node in the config, or to a node of another kind", node.id))};
  }
  if (full)
    throw HttpError{
        detail_response(429, fmt::format("the limit of {} such nodes is reached", is_kdn ? kMaxKdns : kMaxWorkers))};
}

bool Directory::take_load(const Registration& node, const Json& values, std::initializer_list<const char*> keys) {
  if (!is_steady(node)) return false;
  Registration& known = nodes_.at({node.kind, node.id});
  for (const char* key : keys) {
    if (const Json& value = member(values, key); !value.is_null()) known.reports[key] = value;
  }
  renew(known);
  if (observer_ != nullptr) observer_->was_put(known, Event::seen);
  return true;
}

void Directory::renew(Registration& known) {
  known.last_seen_at = io::unix_seconds();
  known.expires_at = lease_end(known.kind);
  router_.with([&](Router& router, Time now) {
    if (known.kind == NodeKind::kdn)
      return router.update(router.registry().kdns().find(known.id)->handle,
                           update::Heartbeat<KdnLoad>{known.kdn_load(), known.expires_at, known.contradicted}, now);
    router.update(router.registry().workers().find(known.id)->handle,
                  update::Heartbeat<WorkerLoad>{known.worker_load(), known.expires_at, known.contradicted, true}, now);
  });
}

void Directory::put(Registration node, Event event) {
  if (to_text(node.fields).size() + to_text(node.reports).size() > kMaxRecordBytes) {
    throw HttpError{detail_response(413, "a node's record may not be over 1 MiB")};
  }
  const Key key{node.kind, node.id};
  take(std::move(node), event);
  const Registration& stored = nodes_.at(key);
  if (observer_ != nullptr) observer_->was_put(stored, event);
  if (event != Event::registered) return;
  // A process that came back under a new id must not be vouched for by its old record.
  for (const Registration* rival : rivals_of(stored, &Registration::address)) {
    Registration replaced = *rival;
    replaced.contradicted = true;
    put(std::move(replaced), Event::changed);
  }
}

void Directory::expire_at(NodeKind kind, const std::string& id, Time when) {
  const auto found = nodes_.find({kind, id});
  if (found == nodes_.end() || found->second.expires_at <= when) return;
  found->second.expires_at = when;
  publish(found->second, Event::changed, false);
}

void Directory::take(Registration node, Event event) {
  const Registration* known = find(node.kind, node.id);
  if (event == Event::seen && known != nullptr && is_steady(*known) && differ_in_load_alone(*known, node)) {
    Registration& stored = nodes_.at({node.kind, node.id});
    stored.reports = std::move(node.reports);
    return renew(stored);
  }
  if (known == nullptr) admit(node);
  node.serial = known != nullptr ? known->serial : ++serial_;
  if (known != nullptr) node.registered_at = known->registered_at;
  const bool is_back = event == Event::registered || (event == Event::seen && io::now() > node.expires_at);
  if (event == Event::restored) {
    node.expires_at = io::now() - Duration(1);
    node.kept_until = io::now() + ttl(node.kind);
  } else if (event != Event::changed) {
    node.last_seen_at = io::unix_seconds();
    node.expires_at = lease_end(node.kind);
    if (node.registered_at == 0) node.registered_at = node.last_seen_at;
  }
  if (event == Event::registered)
    log::info("{} {} registered at {}", name_of(node.kind), node.id, node.url().authority());
  node.durable = node.durable_text();
  if (known == nullptr || known->durable != node.durable) ++revision_;
  const Key key{node.kind, node.id};
  const std::uint16_t control_port =
      node.kind == NodeKind::instance ? control_port_in(member(node.fields, "meta")).value_or(0) : 0;
  node.address = node.url();
  node.control_address = {node.address.host, control_port};
  Registration& stored = nodes_.insert_or_assign(key, std::move(node)).first->second;
  publish(stored, event, is_back);

  for (Registration* sharing : rivals_of(stored, &Registration::control_address)) {
    if (event == Event::registered && sharing->address != stored.address) {
      log::warn(
          "instances {} and {} differ in capabilities and share the control port {}, so neither will load KV; set "
          "meta.control_port",
          stored.id, sharing->id, stored.control_address.authority());
    }
    publish(*sharing, Event::changed, false);
  }
}

void Directory::publish(Registration& node, Event event, bool is_back) {
  const auto put = [&](auto declared, auto load) {
    declared.identity = KvIdentity(capabilities_of(node));
    return router_.with([&](Router& router, Time now) {
      const auto handle = router.put(std::move(declared)).handle;
      router.update(
          handle, update::Heartbeat<decltype(load)>{load, node.expires_at, node.contradicted, event != Event::changed},
          now);
      return handle;
    });
  };
  if (node.kind == NodeKind::kdn) {
    const KdnHandle handle = put(node.kdn_spec(), node.kdn_load());
    refresher_.watch(handle, is_back ? Refresher::When::now : Refresher::When::as_due);
    return;
  }
  WorkerSpec spec = node.worker_spec();
  if (const auto attached = config_.nodes.find(node.id); attached != config_.nodes.end()) {
    spec.api_key = attached->second.api_key;
    spec.pool = attached->second.pool;
  }
  // Where the port is shared, a call could reach the other one.
  const std::vector<Registration*> sharing = rivals_of(node, &Registration::control_address);
  node.shares_control_port = !sharing.empty();
  if (std::ranges::all_of(sharing, [&](const Registration* other) { return other->address == node.address; }))
    spec.control_port = node.control_address.port;
  const WorkerHandle handle = put(std::move(spec), node.worker_load());
  if (event == Event::registered) router_.update(handle, update::Restarted{});
  if (node.kind == NodeKind::instance) prober_.watch(handle, is_back ? Prober::When::now : Prober::When::as_due);
}

bool Directory::unregister(NodeKind kind, const std::string& id) {
  const bool was_known = remove(kind, id);
  if (was_known && observer_ != nullptr) observer_->unregistered(kind, id);
  return was_known;
}

bool Directory::remove(NodeKind kind, const std::string& id) {
  if (nodes_.erase({kind, id}) == 0) return false;
  ++revision_;
  if (kind == NodeKind::kdn) {
    remove_kdn(router_, refresher_, id);
  } else {
    prober_.forget(router_.with([&](Router& router, Time now) {
      const WorkerHandle handle = router.registry().workers().find(id)->handle;
      router.remove(handle, now);
      return handle;
    }));
  }
  log::info("{} {} left", name_of(kind), id);
  return true;
}

io::Task<> Directory::sweep(io::Loop& loop) {
  const Duration interval = std::min<Duration>(config_.keep_expired, std::chrono::seconds(1));
  for (bool running = true; running; running = co_await loop.sleep_until(io::now() + interval)) {
    const Time now = io::now();
    std::vector<std::pair<Time, Key>> expired;
    for (const auto& [key, node] : nodes_) {
      if (now > node.expires_at && now > node.kept_until) expired.emplace_back(node.expires_at, key);
    }
    std::ranges::sort(expired, std::greater());
    for (std::size_t newer = 0; newer < expired.size(); ++newer) {
      const auto& [since, key] = expired[newer];
      if (newer >= config_.max_expired || now - since > config_.keep_expired) remove(key.first, key.second);
    }
  }
}

}  // namespace kvroute
