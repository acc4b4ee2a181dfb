#pragma once

#include <list>

#include "engine/dispatch/dispatcher.hpp"
#include "engine/http/server.hpp"
#include "engine/io/periodic.hpp"
#include "engine/peers/batch.hpp"
#include "engine/tenancy/accounts.hpp"

namespace kvroute {

// Streams this router's bookings, and its tenants' charges and usage, to the others that ask: first all that are open,
// then its events in batches. Thread: the control loop.
class Feed {
 public:
  Feed(Batch::Hello hello, Dispatcher& dispatcher, Accounts& accounts, io::Loop& loop)
      : hello_(std::move(hello)), dispatcher_(dispatcher), accounts_(accounts), loop_(loop), publisher_(loop) {}

  void start() {
    publisher_.start("the feed to other routers", [this] { return publish_events(); });
  }

  // Sends what has not been sent yet, so that a router which stops takes no usage with it.
  io::Task<> flush();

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
  io::Task<Time> publish_events();
  void publish(const Batch& batch);

  Batch::Hello hello_;
  Dispatcher& dispatcher_;
  Accounts& accounts_;
  io::Loop& loop_;
  std::list<Listener> listeners_;
  io::Periodic publisher_;
  Time last_event_at_;
};

}  // namespace kvroute
