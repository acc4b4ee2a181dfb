#pragma once

#include "engine/dispatch/counters.hpp"
#include "engine/dispatch/dispatcher.hpp"
#include "engine/http/client.hpp"

namespace kvroute {

// Asks workers to load stored KV from a KDN. Thread-safe.
class KvLoader {
 public:
  KvLoader(Dispatcher& router, Counters& counters, Duration timeout)
      : router_(router), counters_(counters), timeout_(timeout) {}

  // Loads what the gate allowed for `placement`. False if the request goes on as text.
  io::Task<bool> load(http::Client& client, const Request& request, const Placement& placement, io::Cancel& cancel);

 private:
  void note_silence(const Placement& placement, bool silent);

  Dispatcher& router_;
  Counters& counters_;
  Duration timeout_;
};

}  // namespace kvroute
