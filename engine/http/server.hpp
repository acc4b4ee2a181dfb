#pragma once

#include <atomic>
#include <list>

#include "engine/http/exchange.hpp"

namespace kvroute::http {

struct ServerSettings {
  std::size_t max_connections = SIZE_MAX;
  std::size_t max_buffered_bytes = SIZE_MAX;       // Of all request bodies together.
  Duration request = std::chrono::seconds(120);    // From a request's first byte to its last.
  Duration keep_alive = std::chrono::seconds(75);  // Between requests.
  Duration send = std::chrono::seconds(300);       // For a client that takes no bytes.
  io::Tls* tls = nullptr;
  // The connections beyond max_connections that are open to be told so with a 503. One more closes the oldest.
  std::size_t max_refused = 64;
  // At max_connections, the one that has been idle longest makes way for a new one. For a server with one loop.
  bool closes_idle = false;
};

// Accepts on the first loop, and deals connections out to all of them. It must outlive their threads.
class Server {
 public:
  // Binds at once; connections wait until start().
  Server(std::vector<io::Loop*> loops, const Url& address, Service& service, ServerSettings settings = {});

  Url address() const { return listener_.address(); }
  void start();
  // From now on, each reply closes its connection and says so.
  void stop_keeping_connections() { draining_ = true; }
  // Accepts no more, and closes each connection after its current request.
  void drain();
  std::size_t requests_in_flight() const { return in_flight_; }
  // Of the bodies in memory, for another port that shares the limit.
  std::atomic<std::size_t>& buffered_bytes() { return buffered_bytes_; }

 private:
  class Connection;

  io::Task<> accept();
  io::Task<> serve(std::size_t thread, io::Listener::Accepted accepted, bool is_refused);

  std::vector<io::Loop*> loops_;
  io::Listener listener_;
  Service& service_;
  ServerSettings settings_;
  std::atomic<std::size_t> connections_ = 0;
  std::list<io::Socket*> idle_, refused_;  // Of the first loop, oldest first.
  std::atomic<std::size_t> buffered_bytes_ = 0;
  std::atomic<bool> draining_ = false, is_closed_ = false;
  std::atomic<std::size_t> in_flight_ = 0;
};

}  // namespace kvroute::http
