#include "engine/membership/shared_registry.hpp"

#include <unistd.h>

#include "base/text.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;
using Event = Registrations::Event;
using Urgency = EtcdMirror::Urgency;

constexpr int kRecordVersion = 1;
constexpr Duration kPresenceLife = 10s;
// In this order in a list, so that a node's record comes before its heartbeat.
constexpr std::string_view kNodes = "nodes/", kRouters = "routers/", kSeen = "seen/";

std::string under(std::string_view folder, const std::string& name) { return std::string(folder) + name; }
std::string name_for(NodeKind kind, const std::string& id) { return std::string(name_of(kind)).append("/").append(id); }

std::pair<NodeKind, std::string> node_named(std::string_view name) {
  const std::size_t slash = name.find('/');
  for (const NodeKind kind : kNodeKinds) {
    if (slash != std::string_view::npos && name.substr(0, slash) == name_of(kind))
      return {kind, std::string(name.substr(slash + 1))};
  }
  throw std::runtime_error("its kind is unknown");
}

Json read_value(const std::string& text) {
  Json value = parse_json(text, RepeatedKeys::last_wins, 2 * kMaxJsonDepth);
  if (member(value, "version") != kRecordVersion)
    throw std::runtime_error(fmt::format("it is not of version {}", kRecordVersion));
  return value;
}

// One key that is wrong must not cost the others.
template <class Work>
void guarded(const std::string& key, Work work) {
  try {
    work();
  } catch (const std::exception& error) {
    log::warn("{} in etcd is left out: {}", printable(key), error.what());
  }
}

Url reachable_at(const ClusterConfig& config, Url control) {
  if (config.advertise) return *config.advertise;
  std::array<char, 256> name{};
  if ((control.host == "0.0.0.0" || control.host == "::") && gethostname(name.data(), name.size() - 1) == 0)
    control.host = name.data();
  return control;
}

void must_be_taken(const std::optional<Rejection>& rejection) {
  if (rejection) throw std::runtime_error(rejection->message);
}

}  // namespace

SharedRegistry::SharedRegistry(const Config& config, std::string router_id, Registrations& registrations,
                               Orders& orders, Counters& counters, io::Loop& loop)
    : config_(config.registry),
      cluster_(config.cluster),
      loop_(loop),
      id_(std::move(router_id)),
      opening_(fmt::format(R"({{"version":{},"by":"{}")", kRecordVersion, id_)),
      registrations_(registrations),
      orders_(orders),
      presence_(loop),
      mirror_(config.cluster, counters, loop) {
  registrations.observe(*this);
  orders.on_change = [this](const std::string& key) { write_order(key); };
}

io::Task<> SharedRegistry::start(const Url& control) {
  address_ = reachable_at(cluster_, control);
  mirror_.start(*this);
  presence_.start("this router's presence in etcd", 1s, [this] {
    const std::string value = fmt::format(R"({},"control":{}}})", opening_, json_string(address_.text()));
    mirror_.write(under(kRouters, id_), value, kPresenceLife, Urgency::batched);
    if (mirror_.in_step()) write_missing_orders();
  });
  const std::function<bool()> has_tried_all = [this] { return mirror_.has_tried_all(cluster_.etcd.size()); };
  // A member that hangs costs one time-out.
  co_await loop_.wait_for(has_tried_all, io::now() + 3s * std::min<int>(std::ssize(cluster_.etcd), 3));
}

std::vector<Url> SharedRegistry::routers() const {
  std::vector<Url> urls;
  urls.reserve(routers_.size());
  for (const auto& [key, url] : routers_) urls.push_back(url);
  return urls;
}

void SharedRegistry::write(const std::string& name, Record& record) {
  record.stored_at = io::now();
  mirror_.write(under(kNodes, name), record.text, 2 * std::max(config_.keep_expired, config_.ttl), Urgency::urgent);
}

void SharedRegistry::write_order(const std::string& key) {
  const auto order = orders_.all().find(key);
  if (order != orders_.all().end())
    mirror_.write(key, opening_ + "," + to_text(Orders::to_json(order->second)).substr(1), Orders::kKept,
                  Urgency::urgent);
}

void SharedRegistry::write_missing_orders() {
  for (const auto& [key, order] : orders_.all()) {
    if (!order.value.is_null() && !order.absent_since && !mirror_.has(key) && !mirror_.will_write(key))
      write_order(key);
  }
}

void SharedRegistry::change(const std::string& name, const std::string& durable, bool starts) {
  Record& record = records_[name];
  record.stamp = std::max(record.stamp + 1, static_cast<std::int64_t>(io::unix_seconds() * 1e6));
  if (starts) record.started = record.stamp;
  record.durable = durable;
  record.has_node = !durable.empty();
  record.text = fmt::format(R"({},"stamp":{},"started":{},"node":{}}})", opening_, record.stamp, record.started,
                            durable.empty() ? "null" : durable);
  write(name, record);
}

void SharedRegistry::was_put(const Registration& node, Event event) {
  if (event == Event::restored) return;
  const std::string name = name_for(node.kind, node.id);
  Record& record = records_[name];
  if (event == Event::registered || record.durable != node.durable) {
    change(name, node.durable, event == Event::registered);
  } else if (io::now() > record.stored_at + config_.keep_expired) {
    write(name, record);  // Before its etcd lease ends.
  }
  if (event == Event::changed) return;
  mirror_.write(under(kSeen, name), opening_ + R"(,"reports":)" + to_text(node.reports) + "}",
                registrations_.ttl(node.kind), Urgency::batched);
}

void SharedRegistry::unregistered(NodeKind kind, const std::string& id) { change(name_for(kind, id), "", false); }

void SharedRegistry::stored(const std::string& key, const std::string& value, bool listed) {
  guarded(key, [&] {
    if (key.starts_with(kNodes)) return take_record(key.substr(kNodes.size()), value, listed);
    if (Orders::is_key(key) && (!orders_.take(key, read_value(value)) || mirror_.will_write(key)))
      return write_order(key);
    if (value.starts_with(opening_)) return;
    if (key.starts_with(kSeen)) take_heartbeat(key.substr(kSeen.size()), value);
    if (!key.starts_with(kRouters)) return;
    const Url url = parse_url(read_value(value).at("control").get<std::string>());
    // One that is only listed may be this router before its restart.
    if (url == address_ && !listed && !std::exchange(warned_of_address_, true))
      log::warn(
          "another router also advertises {}, so neither can hear the other; give each a control.listen or a "
          "cluster.advertise that the others can reach",
          url.authority());
    routers_[key] = url;
  });
}

void SharedRegistry::take_record(const std::string& name, const std::string& text, bool listed) {
  const auto [kind, id] = node_named(name);
  Record& record = records_[name];
  if (text == record.text) {
    record.stored_at = listed ? record.stored_at : io::now();
    return;
  }
  const Json value = read_value(text);
  Record fresh{
      text, "", !value.at("node").is_null(), value.at("stamp"), value.at("started"), listed ? Time::min() : io::now()};
  if (std::tie(fresh.stamp, fresh.text) < std::tie(record.stamp, record.text)) return write(name, record);
  std::optional<Registration> node;
  if (fresh.has_node) node = read_registration(value["node"]);
  if (node && (node->kind != kind || node->id != id)) throw std::runtime_error("it describes another node");
  const bool restarted = fresh.started != record.started;
  record = std::move(fresh);
  if (mirror_.will_write(under(kNodes, name))) write(name, record);
  if (!node) {
    registrations_.remove(kind, id);
    return;
  }

  // A list says nothing of whether it lives; its heartbeat does.
  Event event = listed || !restarted ? Event::restored : Event::registered;
  if (const Registration* known = registrations_.find(kind, id)) {
    node->reports = merged(known->reports, node->reports);
    node->expires_at = known->expires_at;
    node->last_seen_at = known->last_seen_at;
    event = restarted ? Event::registered : Event::changed;
  }
  must_be_taken(registrations_.take(*std::move(node), event));
  record.durable = registrations_.find(kind, id)->durable;
  if (!listed) expire_unless_seen(kind, id);
}

void SharedRegistry::take_heartbeat(const std::string& name, const std::string& text) {
  const auto [kind, id] = node_named(name);
  const auto record = records_.find(name);
  if (record == records_.end() || !record->second.has_node) return;
  const Registration* known = registrations_.find(kind, id);
  // This router may have freed it while it was expired, or have had no place for it.
  Registration node = known != nullptr ? *known : read_registration(read_value(record->second.text).at("node"));
  const Json links = member(node.reports, "links");
  node.reports = read_value(text).at("reports");
  if (!node.reports.is_object()) throw std::runtime_error("its reports are no object");
  node.reports.erase("links");
  if (!links.is_null()) node.reports["links"] = links;
  // Whatever is wrong with its load shows here, not halfway.
  if (kind == NodeKind::kdn) {
    node.kdn_load();
  } else {
    node.worker_load();
  }
  must_be_taken(registrations_.take(std::move(node), Event::seen));
  if (known == nullptr) record->second.durable = registrations_.find(kind, id)->durable;
}

void SharedRegistry::deleted(const std::string& key, bool in_outage) {
  guarded(key, [&] {
    routers_.erase(key);
    if (key.starts_with(kSeen) && !in_outage && !mirror_.will_write(key)) {
      const auto [kind, id] = node_named(key.substr(kSeen.size()));
      registrations_.expire_at(kind, id, registrations_.now() - Duration(1));
    }
    if (!key.starts_with(kNodes)) return;
    const std::string name = key.substr(kNodes.size());
    const auto [kind, id] = node_named(name);
    const Registration* node = registrations_.find(kind, id);
    // An etcd that has lost its data gets it back.
    if (node != nullptr && registrations_.is_alive(*node)) return write(name, records_[name]);
    if (!mirror_.will_write(key)) records_.erase(name);
  });
}

// A heartbeat that is missing may be waiting at another router, so its node gets one more TTL.
void SharedRegistry::expire_unless_seen(NodeKind kind, const std::string& id) {
  const std::string key = under(kSeen, name_for(kind, id));
  if (!mirror_.has(key) && !mirror_.will_write(key))
    registrations_.expire_at(kind, id, registrations_.now() + registrations_.ttl(kind));
}

void SharedRegistry::caught_up() {
  for (const NodeKind kind : kNodeKinds) {
    for (const Registration* node : registrations_.list(kind, false)) expire_unless_seen(kind, node->id);
  }
}

}  // namespace kvroute
