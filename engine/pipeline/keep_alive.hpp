#pragma once

#include "engine/pipeline/reply_sink.hpp"

namespace kvroute {

// Breaks every silence of a stream after admission.keep_alive_s, whatever the request is waiting for. Clients and the
// proxies in front of the router give a silent stream up.
class KeepAlive {
 public:
  // It runs beside its caller from here on. The transaction must be parsed.
  KeepAlive(Transaction& txn, ReplySink& sink) : txn_(txn), sink_(sink) { running_.start(); }

  static bool is_for(const Transaction& txn) { return txn.scan.request.streamed && txn.route.writes_tokens(); }
  // It must be awaited before this is destroyed.
  io::Task<> stop();

 private:
  io::Task<> run();

  Transaction& txn_;
  ReplySink& sink_;
  io::Signal stopped_{txn_.exchange.loop};
  const io::Task<> running_ = run();
};

}  // namespace kvroute
