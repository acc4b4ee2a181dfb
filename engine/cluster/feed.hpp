#pragma once

#include <list>

#include "engine/cluster/digest.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/http/server.hpp"

namespace kvroute {

// Streams this router's bookings to the others that ask: first all that are open, then the news in batches. For the
// control loop alone.
class Feed {
 public:
  Feed(Digest::Hello hello, Dispatcher& router, io::Loop& loop)
      : hello_(std::move(hello)), router_(router), loop_(loop) {}

  // With ?prefixes=1, the prefix index comes too.
  io::Task<> serve(http::Exchange& exchange);

 private:
  struct Listener {
    explicit Listener(io::Loop& loop) : wake(loop) {}
    std::string unsent;
    bool fell_behind = false;
    io::Signal wake;
  };

  io::Task<bool> send_prefixes(http::Exchange& exchange);
  io::Task<> keep_telling();
  void tell(const Digest& digest);

  Digest::Hello hello_;
  Dispatcher& router_;
  io::Loop& loop_;
  std::list<Listener> listeners_;
  bool telling_ = false;
};

}  // namespace kvroute
