#include "engine/pipeline/keep_alive.hpp"

namespace kvroute {

io::Task<> KeepAlive::stop() {
  stopped_.notify();
  co_await running_;
}

io::Task<> KeepAlive::run() {
  const Duration interval = txn_.config.keep_alive_interval;
  for (;;) {
    const bool is_stopped = co_await stopped_.wait(txn_.silent_since + interval);
    if (is_stopped || txn_.exchange.loop.stopping()) co_return;
    if (io::now() < txn_.silent_since + interval) continue;
    txn_.silent_since = io::now();
    co_await sink_.keep_alive();
  }
}

}  // namespace kvroute
