#include "engine/control_plane/routes.hpp"

namespace kvroute {

void add_cluster_routes(ControlPlane& plane, Feed& feed, const Peers& peers, const PeerFinder& finder,
                        const SharedRegistry* shared) {
  plane.add_stream(kFeedRoute, [&feed](http::Exchange& exchange) { return feed.serve(exchange); });
  plane.add("GET", "/v1/cluster", [&peers, &finder, shared](const http::Exchange&) {
    const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
    Json others = Json::array();
    for (const auto& [address, peer] : peers.all()) {
      if (!peer->is_self)
        others.push_back({{"url", address}, {"id", or_null(peer->router)}, {"problem", or_null(peer->problem)}});
    }
    for (const std::string& name : finder.unknown_names())
      others.push_back({{"url", name}, {"id", nullptr}, {"problem", "has no address"}});
    Json etcd;
    if (shared != nullptr)
      etcd = {{"up", shared->mirror().in_step()}, {"problem", or_null(shared->mirror().problem())}};
    return json_response({{"id", peers.own_id()}, {"etcd", std::move(etcd)}, {"peers", std::move(others)}});
  });
}

}  // namespace kvroute
