#pragma once

#include "engine/config/config.hpp"
#include "engine/dispatch/counters.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/http/client.hpp"
#include "engine/io/periodic.hpp"
#include "engine/peers/batch.hpp"
#include "engine/tenancy/accounts.hpp"

namespace kvroute {

// Listens to the feeds of the other routers, and books what they place. A router whose feed breaks loses its bookings
// here, and states them afresh when it is connected again. Thread: the control loop.
class Peers {
 public:
  struct Peer {
    Peer(io::Loop& loop, Url address) : url(std::move(address)), periodic(loop) {}
    Url url;
    std::string router;  // Its id, while its feed is open.
    std::string problem;
    bool is_self = false;
    io::Periodic periodic;
  };

  Peers(Batch::Hello self, const ControlConfig& control, Dispatcher& dispatcher, Accounts& accounts, Counters& counters,
        http::Client& client);

  // These may name this router itself, and another twice.
  void set(const std::vector<Url>& addresses);
  const std::map<std::string, std::shared_ptr<Peer>>& all() const { return peers_; }
  const std::string& own_id() const { return self_.router; }
  // Whether it has the prefix index of one, or has tried them all.
  bool has_tried_all() const;

 private:
  io::Task<Time> follow(Peer& peer);
  // Returns what ended it, which is nothing if that is as it should be.
  io::Task<std::string> listen(Peer& peer, PeerId stream);
  std::string greet(Peer& peer, const Batch::Hello& hello);

  Batch::Hello self_;
  std::string headers_;
  Dispatcher& dispatcher_;
  Accounts& accounts_;
  Counters& counters_;
  http::Client& client_;
  std::map<std::string, std::shared_ptr<Peer>> peers_;  // By address.
  PeerId streams_ = 0;
  bool has_prefixes_ = false;
};

}  // namespace kvroute
