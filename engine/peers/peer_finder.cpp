#include "engine/peers/peer_finder.hpp"

#include "engine/io/resolver.hpp"

namespace kvroute {

using namespace std::chrono_literals;

io::Task<> PeerFinder::start() {
  resolver_.start("the look-up of cluster.peers", [this] { return resolve_names(); });
  lister_.start("the list of routers", 250ms, [this] { list_peers(); });
  const std::function<bool()> has_tried_all = [this] { return resolver_.has_run() && peers_.has_tried_all(); };
  co_await loop_.wait_for(has_tried_all, io::now() + 3s);
}

void PeerFinder::list_peers() {
  std::vector<Url> addresses = advertised_();
  for (const std::vector<Url>& urls : resolved_) addresses.insert(addresses.end(), urls.begin(), urls.end());
  peers_.set(addresses);
}

io::Task<Time> PeerFinder::resolve_names() {
  for (std::size_t i = 0; i < names_.size(); ++i) {
    const Url& name = names_[i];
    const std::optional<std::vector<std::string>> addresses = co_await io::resolve(loop_, name.host);
    if (addresses && !addresses->empty()) {
      unknown_names_.erase(name.host);
    } else if (!unknown_names_.contains(name.host) && !loop_.stopping()) {
      unknown_names_.insert(name.host);
      log::warn("cluster.peers: no address was found for {}", name.host);
    }
    if (!addresses) continue;
    resolved_[i].clear();
    for (const std::string& address : *addresses) resolved_[i].push_back({address, name.port, name.path, name.tls});
  }
  list_peers();
  co_return io::now() + 2s;
}

}  // namespace kvroute
