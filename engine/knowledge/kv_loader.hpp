#pragma once

#include "engine/dispatch/counters.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/http/client.hpp"

namespace kvroute {

// Asks workers to load stored KV from a KDN. Thread-safe.
class KvLoader {
 public:
  KvLoader(Dispatcher& dispatcher, Counters& counters, Duration timeout)
      : dispatcher_(dispatcher), counters_(counters), timeout_(timeout) {}

  // Loads what `grant` covers from the leg's KDN. False if the request goes on as text.
  io::Task<bool> load(http::Client& client, const Request& request, const Leg& leg, const KvGrant& grant,
                      io::Cancel& cancel);

 private:
  Dispatcher& dispatcher_;
  Counters& counters_;
  Duration timeout_;
};

}  // namespace kvroute
