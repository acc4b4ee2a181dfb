#pragma once

#include "engine/cluster/digest.hpp"
#include "engine/config/config.hpp"
#include "engine/dispatch/counters.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/http/client.hpp"

namespace kvroute {

// Listens to the feeds of the other routers, and books what they place. A router whose feed breaks loses its bookings
// here, and states them afresh when it is heard again. For the control loop alone.
class Peers {
 public:
  struct Peer {
    Peer(io::Loop& loop, Url address) : url(std::move(address)), wake(loop) {}
    Url url;
    std::string router;  // Its id, while it is heard.
    std::string problem;
    bool is_self = false;
    bool tried = false;
    io::Signal wake;
    io::Cancel cancel;
  };

  Peers(Digest::Hello self, const ControlConfig& control, Dispatcher& router, Counters& counters, http::Client& client);

  // These may name this router itself, and another twice.
  void set(const std::vector<Url>& addresses);
  const std::map<std::string, std::shared_ptr<Peer>>& all() const { return peers_; }
  // Whether it has the prefix index of one, or has tried them all.
  bool settled() const;

 private:
  io::Task<> keep_listening(std::shared_ptr<Peer> peer);
  // Returns what ended it, which is nothing if that is as it should be.
  io::Task<std::string> listen(Peer& peer, PeerId stream, bool with_prefixes);
  std::string greet(Peer& peer, const Digest::Hello& hello);

  Digest::Hello self_;
  std::string headers_;
  Dispatcher& router_;
  Counters& counters_;
  http::Client& client_;
  std::map<std::string, std::shared_ptr<Peer>> peers_;  // By address.
  PeerId streams_ = 0;
  bool has_prefixes_ = false;
};

}  // namespace kvroute
