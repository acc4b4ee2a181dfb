#include "engine/cluster/peers.hpp"

#include <set>

#include "base/text.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLongestFeedSilence = 3s;
constexpr Duration kReconnectInterval = 500ms;
constexpr std::size_t kMaxPeers = 256;
constexpr std::size_t kEventsPerLock = 64;

}  // namespace

Peers::Peers(Digest::Hello self, const ControlConfig& control, Dispatcher& router, Counters& counters,
             http::Client& client)
    : self_(std::move(self)), router_(router), counters_(counters), client_(client) {
  http::add_bearer(headers_, control.token.value_or(""));
}

void Peers::set(const std::vector<Url>& addresses) {
  std::set<std::string> wanted;
  for (const Url& url : addresses) {
    const std::string& address = *wanted.insert(url.text()).first;
    if (peers_.contains(address) || peers_.size() == kMaxPeers) continue;
    client_.loop().spawn(keep_listening(peers_[address] = std::make_shared<Peer>(client_.loop(), url)));
  }
  // One that is no longer listed but still heard is draining, and its bookings count to the end.
  std::erase_if(peers_, [&](const auto& entry) {
    if (wanted.contains(entry.first) || !entry.second->router.empty()) return false;
    entry.second->cancel.request();
    entry.second->wake.notify();
    return true;
  });
}

bool Peers::settled() const {
  return has_prefixes_ || std::ranges::all_of(peers_, [](const auto& entry) { return entry.second->tried; });
}

// The parameter keeps the peer for as long as the task lasts.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
io::Task<> Peers::keep_listening(std::shared_ptr<Peer> peer) {
  io::Loop& loop = client_.loop();
  while (!peer->cancel.requested() && !loop.stopping() && !peer->is_self) {
    const PeerId stream = ++streams_;
    const std::string problem = co_await listen(*peer, stream, !has_prefixes_);
    if (!std::exchange(peer->router, "").empty()) --counters_.peers;
    router_.with([stream](Router& router, Time now) { router.peers().forget(stream, now); });
    if (!problem.empty() && problem != peer->problem && !peer->cancel.requested() && !loop.stopping())
      log::warn("the router at {} {}", peer->url.authority(), problem);
    peer->problem = problem;
    peer->tried = true;
    co_await peer->wake.wait(io::now() + (problem.empty() ? 4 : 1) * kReconnectInterval);
  }
}

// Leaves `peer.router` empty if it is not to be heard.
std::string Peers::greet(Peer& peer, const Digest::Hello& hello) {
  peer.is_self = hello.router == self_.router;
  if (hello.block_bytes != self_.block_bytes) return "has another prefix.block_bytes; give all routers the same";
  const auto is_heard = [&](const auto& entry) { return entry.second->router == hello.router; };
  if (peer.is_self || std::ranges::any_of(peers_, is_heard)) return "";
  peer.router = hello.router;
  peer.problem.clear();
  ++counters_.peers;
  log::info("hearing the router at {}", peer.url.authority());
  return "";
}

io::Task<std::string> Peers::listen(Peer& peer, PeerId stream, bool with_prefixes) {
  const std::string target = fmt::format("{}?prefixes={:d}", kFeedRoute, with_prefixes);
  const http::Call call{&peer.url, "GET", target, headers_, "", io::now() + kLongestFeedSilence, &peer.cancel};
  http::Client::Reply reply = co_await client_.send(call);
  if (reply.fault() != io::Fault::none) co_return std::string(io::describe(reply.fault()));
  if (const unsigned status = reply.reader().head().status; status != 200)
    co_return fmt::format(
        "answered with status {}; it needs a cluster section, the same control token, and this router in its "
        "control.allow_from",
        status);
  const io::Cancel::Scope scope(&peer.cancel, [&reply] { reply.socket().close(io::Fault::cancelled); });
  for (std::string bytes; !reply.reader().done();) {
    reply.socket().expire_at(io::now() + kLongestFeedSilence);
    const io::Fault fault = co_await reply.reader().read_some(bytes);
    if (fault != io::Fault::none) co_return std::string(io::describe(fault));
    Digest digest;
    if (!digest.decode(bytes, io::now())) break;
    if (digest.hello && peer.router.empty()) {
      std::string problem = greet(peer, *digest.hello);
      if (peer.router.empty()) co_return problem;
    }
    for (std::span rest = digest.events; !rest.empty(); rest = rest.subspan(std::min(rest.size(), kEventsPerLock))) {
      router_.with([&](Router& router, Time now) {
        for (const PeerEvent& event : rest.first(std::min(rest.size(), kEventsPerLock)))
          router.peers().apply(stream, event, now);
      });
    }
    for (const Digest::Prefixes& each : digest.prefixes)
      router_.with([&](Router& router, Time) { router.peers().add_prefixes(each.worker, each.newest_first); });
    has_prefixes_ = has_prefixes_ || digest.caught_up;
  }
  co_return "sent something else than a feed; name its control port";
}

}  // namespace kvroute
