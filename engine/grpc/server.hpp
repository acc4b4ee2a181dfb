#pragma once

#include <atomic>
#include <set>

#include "engine/grpc/stream.hpp"

namespace kvroute::grpc {

struct ServerSettings {
  std::size_t max_connections = 0;
  std::size_t max_streams = 0;  // Of all connections together.
  Duration keep_alive{};        // For a peer that says nothing, and answers no ping.
  Duration send{};              // For a peer that takes no bytes.
  io::Tls* tls = nullptr;
};

// What a port does. Called on any of the server's loops.
class Service {
 public:
  struct Caller {
    std::size_t thread;  // Which of the server's loops this is.
    std::string_view address;
    bool is_over_limit;  // Of streams. It is to be refused.
  };

  virtual ~Service() = default;
  virtual bool allows(std::string_view address) const = 0;
  virtual io::Task<> handle(Stream& stream, Caller caller) = 0;
};

// Accepts on the first loop, and deals connections out to all of them. It must outlive their threads.
class Server {
 public:
  // Binds at once; connections wait until start().
  Server(std::vector<io::Loop*> loops, const Url& address, Service& service, ServerSettings settings);

  Url address() const { return listener_.address(); }
  void start();
  // Accepts no more, and closes each connection after its last stream.
  void drain();
  std::size_t streams_in_flight() const { return in_flight_; }
  bool has_connections() const { return connection_count_ != 0; }

 private:
  friend class Connection;

  io::Task<> accept();
  io::Task<> serve(std::size_t thread, io::Listener::Accepted accepted);
  // The peer gets no reason, so the log does.
  void note_refusal(std::string_view address, std::string_view why);

  std::vector<io::Loop*> loops_;
  io::Listener listener_;
  Service& service_;
  const ServerSettings settings_;
  std::vector<std::set<Connection*>> connections_{loops_.size()};  // Each loop has its own.
  std::atomic<std::size_t> connection_count_ = 0, in_flight_ = 0;
  std::atomic<bool> is_draining_ = false;
  std::atomic<Time> quiet_until_;
};

}  // namespace kvroute::grpc
