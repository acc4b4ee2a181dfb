#include "engine/peers/peers.hpp"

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

Peers::Peers(Batch::Hello self, const ControlConfig& control, Dispatcher& dispatcher, Accounts& accounts,
             Counters& counters, http::Client& client)
    : self_(std::move(self)), dispatcher_(dispatcher), accounts_(accounts), counters_(counters), client_(client) {
  http::add_bearer(headers_, control.token.value_or(""));
}

void Peers::set(const std::vector<Url>& addresses) {
  std::set<std::string> wanted;
  for (const Url& url : addresses) {
    const std::string& address = *wanted.insert(url.text()).first;
    if (peers_.contains(address) || peers_.size() == kMaxPeers) continue;
    const std::shared_ptr<Peer> peer = peers_[address] = std::make_shared<Peer>(client_.loop(), url);
    peer->periodic.start("a router's feed", [this, peer] { return follow(*peer); });
  }
  // One that is no longer listed but still connected is draining, and its bookings count to the end.
  std::erase_if(peers_, [&](const auto& entry) {
    if (wanted.contains(entry.first) || !entry.second->router.empty()) return false;
    entry.second->periodic.stop();
    return true;
  });
}

bool Peers::has_tried_all() const {
  return has_prefixes_ ||
         std::ranges::all_of(peers_, [](const auto& entry) { return entry.second->periodic.has_run(); });
}

io::Task<Time> Peers::follow(Peer& peer) {
  const PeerId stream = ++streams_;
  std::string problem;
  try {
    problem = co_await listen(peer, stream);
  } catch (const std::exception& error) {
    problem = fmt::format("could not be followed: {}", error.what());  // Its bookings must go even so.
  }
  if (!peer.router.empty()) --counters_.peers;
  peer.router.clear();
  dispatcher_.with([stream](Router& router, Time now) { router.peers().forget(stream, now); });
  if (!problem.empty() && problem != peer.problem && !peer.periodic.is_stopped())
    log::warn("the router at {} {}", peer.url.authority(), problem);
  peer.problem = problem;
  co_return peer.is_self ? kNever : io::now() + (problem.empty() ? 4 : 1) * kReconnectInterval;
}

// Leaves `peer.router` empty if its feed is not to be applied.
std::string Peers::greet(Peer& peer, const Batch::Hello& hello) {
  peer.is_self = hello.router == self_.router;
  if (hello.version > kFeedVersion)
    return fmt::format("sends a feed of version {}; upgrade this router", hello.version);
  if (hello.block_bytes != self_.block_bytes) return "has another prefix.block_bytes; give all routers the same";
  const auto is_connected = [&](const auto& entry) { return entry.second->router == hello.router; };
  if (peer.is_self || std::ranges::any_of(peers_, is_connected)) return "";
  peer.router = hello.router;
  peer.problem.clear();
  ++counters_.peers;
  log::info("hearing the router at {}", peer.url.authority());
  return "";
}

io::Task<std::string> Peers::listen(Peer& peer, PeerId stream) {
  const std::string target = fmt::format("{}?prefixes={:d}", kFeedRoute, !has_prefixes_);
  const http::Call call{&peer.url, "GET", target, headers_, "", io::now() + kLongestFeedSilence, &peer.periodic.cancel};
  http::Client::Reply reply = co_await client_.send(call);
  if (reply.fault() != io::Fault::none) co_return std::string(io::describe(reply.fault()));
  if (const unsigned status = reply.head().status; status != 200)
    co_return fmt::format(
        "answered with status {}; it needs a cluster section, the same control token, and this router in its "
        "control.allow_from",
        status);
  const io::Cancel::Scope scope(&peer.periodic.cancel, [&reply] { reply.close(io::Fault::cancelled); });
  for (std::string bytes; !reply.done();) {
    reply.expire_at(io::now() + kLongestFeedSilence);
    const io::Fault fault = co_await reply.read_some(bytes);
    if (fault != io::Fault::none) co_return std::string(io::describe(fault));
    Batch batch;
    if (!batch.decode(bytes, io::now())) break;
    if (batch.hello && peer.router.empty()) {
      std::string problem = greet(peer, *batch.hello);
      if (peer.router.empty()) co_return problem;
    }
    for (std::span rest = batch.events; !rest.empty(); rest = rest.subspan(std::min(rest.size(), kEventsPerLock))) {
      dispatcher_.with([&](Router& router, Time now) {
        for (const PeerEvent& event : rest.first(std::min(rest.size(), kEventsPerLock)))
          router.peers().apply(stream, event, now, hash64(peer.router));
      });
    }
    for (const Batch::Prefixes& each : batch.prefixes)
      dispatcher_.with([&](Router& router, Time) { router.peers().add_prefixes(each.worker, each.newest_first); });
    for (const TokenBudgets::Charge& charge : batch.charges) accounts_.budgets.apply(charge, io::now());
    for (const UsageBook::Share& share : batch.usage) accounts_.usage.merge(share, day_of(io::unix_seconds()));
    has_prefixes_ = has_prefixes_ || batch.caught_up;
  }
  co_return "sent something else than a feed; name its control port";
}

}  // namespace kvroute
