#include "engine/cluster/cluster.hpp"

#include <unistd.h>

#include "base/random_hex.hpp"

#include "engine/io/resolver.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLongestStart = 3s;

Url reachable_at(const ClusterConfig& config, Url control) {
  if (config.advertise) return *config.advertise;
  std::array<char, 256> name{};
  if ((control.host == "0.0.0.0" || control.host == "::") && gethostname(name.data(), name.size() - 1) == 0)
    control.host = name.data();
  return control;
}

}  // namespace

Cluster::Cluster(const Config& config, Dispatcher& router, Directory& directory, ControlPlane& plane,
                 Counters& counters, http::Client& client)
    : config_(config.cluster),
      loop_(client.loop()),
      self_{random_hex(16), config.block_bytes},
      feed_(self_, router, loop_),
      peers_(self_, config.control, router, counters, client),
      resolved_(config_.peers.size()) {
  if (!config_.etcd.empty()) registry_.emplace(config, self_.router, directory, counters, loop_);
  plane.add_stream(kFeedRoute, [this](http::Exchange& exchange) { return feed_.serve(exchange); });
  plane.add("GET", "/v1/cluster", [this](const http::Exchange&) { return status(); });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
io::Task<> Cluster::join_registry(Url control) {
  if (!registry_) co_return;
  registry_->start(reachable_at(config_, control));
  const std::function<bool()> settled = [this] { return registry_->mirror().settled(config_.etcd.size()); };
  // A member that hangs costs one time-out.
  co_await loop_.wait_for(settled, io::now() + kLongestStart * std::min<int>(std::ssize(config_.etcd), 3));
}

io::Task<> Cluster::join_peers() {
  loop_.spawn(resolve_names());
  loop_.spawn(find_peers());
  const std::function<bool()> settled = [this] { return has_resolved_ && peers_.settled(); };
  co_await loop_.wait_for(settled, io::now() + kLongestStart);
}

void Cluster::list_peers() {
  std::vector<Url> addresses = registry_ ? registry_->routers() : std::vector<Url>();
  for (const std::vector<Url>& urls : resolved_) addresses.insert(addresses.end(), urls.begin(), urls.end());
  peers_.set(addresses);
}

io::Task<> Cluster::find_peers() {
  for (bool running = true; running; running = co_await loop_.sleep_until(io::now() + 250ms)) list_peers();
}

io::Task<> Cluster::resolve_names() {
  for (bool running = true; running; running = co_await loop_.sleep_until(io::now() + 2s)) {
    for (std::size_t i = 0; i < resolved_.size(); ++i) {
      const Url& name = config_.peers[i];
      const std::optional<std::vector<std::string>> addresses = co_await io::resolve(loop_, name.host);
      if (addresses && !addresses->empty()) {
        unknown_names_.erase(name.host);
      } else if (unknown_names_.insert(name.host).second && !loop_.stopping()) {
        log::warn("cluster.peers: no address was found for {}", name.host);
      }
      if (!addresses) continue;
      resolved_[i].clear();
      for (const std::string& address : *addresses) resolved_[i].push_back({address, name.port, name.path, name.tls});
    }
    list_peers();
    has_resolved_ = true;
  }
}

http::Response Cluster::status() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json peers = Json::array();
  for (const auto& [address, peer] : peers_.all()) {
    if (!peer->is_self)
      peers.push_back({{"url", address}, {"id", or_null(peer->router)}, {"problem", or_null(peer->problem)}});
  }
  for (const std::string& name : unknown_names_)
    peers.push_back({{"url", name}, {"id", nullptr}, {"problem", "has no address"}});
  Json etcd;
  if (registry_) etcd = {{"up", registry_->mirror().in_step()}, {"problem", or_null(registry_->mirror().problem())}};
  return json_response({{"id", self_.router}, {"etcd", std::move(etcd)}, {"peers", std::move(peers)}});
}

}  // namespace kvroute
