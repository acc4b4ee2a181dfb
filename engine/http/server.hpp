#pragma once

#include <atomic>
#include <list>

#include "engine/http/reader.hpp"
#include "engine/http/spare_strings.hpp"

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

// One request, read whole, and the way to answer it.
class Exchange {
 public:
  Exchange(io::Loop& on, std::size_t thread_index, io::Socket& socket, const Head& request, std::string_view from,
           const ServerSettings& settings, std::atomic<std::size_t>& buffered_bytes)
      : loop(on),
        thread(thread_index),
        head(request),
        client(from),
        allowance(buffered_bytes, settings.max_buffered_bytes),
        socket_(socket),
        send_timeout_(settings.send),
        keep_alive_(request.keep_alive) {}

  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { drop_body(); }

  io::Task<> reply(Response response);

  // Starts a response whose body follows through send(). Nothing is written until then.
  void begin(unsigned status, std::string_view reason, std::string_view header_lines,
             std::optional<std::uint64_t> content_length);
  // Waits while the client is slow. False if it has gone. A response that never gets its `last` is cut off, so that
  // the client can tell.
  io::Task<bool> send(std::string_view data, bool last);

  // Whether a send() is waiting for the client. Another one would wait its turn.
  bool is_sending() const { return is_sending_; }
  // Whether one has done so for long enough to slow its caller down.
  bool was_held_up() const { return was_held_up_; }

  // Frees the body, for a reply that may last for minutes.
  void drop_body() {
    keep_spare(std::exchange(body, {}));
    allowance.release();
  }
  // Of the response; 0 until it has begun.
  unsigned status() const { return status_; }
  // The connection closes after this reply, and the reply says so, if `flag` is set by the time that it begins.
  void close_if(const std::atomic<bool>& flag) { closing_ = &flag; }
  // Ends a send() that waits for a client who has stopped listening.
  void abandon() { socket_.close(io::Fault::cancelled); }
  bool reusable() const { return finished_ && keep_alive_; }

  io::Loop& loop;
  const std::size_t thread;  // Which of the server's loops this is.
  const Head& head;
  const std::string_view client;  // The client's IP address.
  std::string body;
  std::string standing_headers;  // They go on whatever reply it gets.
  Allowance allowance;           // For the body.
  io::Cancel cancel;             // Requested when the client hangs up, or ends its side of the connection.

 private:
  io::Socket& socket_;
  Duration send_timeout_;
  unsigned status_ = 0;
  const std::atomic<bool>* closing_ = nullptr;
  std::string pending_;
  bool keep_alive_;
  bool chunked_ = false;
  bool finished_ = false;
  bool is_sending_ = false;
  bool was_held_up_ = false;
  io::Signal* next_sender_ = nullptr;
};

// What a port does. Called on any of the server's loops.
class Service {
 public:
  virtual ~Service() = default;
  virtual io::Task<> handle(Exchange& exchange) = 0;
  // The answer to a request that could not be read, in the port's own error shape. `path` may be empty.
  virtual Response refusal(std::string_view path, unsigned status, std::string_view message) const = 0;
  virtual std::size_t max_body_bytes() const = 0;
  // Header lines for every answer to this request, a refusal too.
  virtual std::string standing_headers(const Head& /*head*/) const { return {}; }
  // The answer to a request whose body is not worth reading, if it is one.
  virtual std::optional<Response> screen(const Head& /*head*/, std::string_view /*client*/) const {
    return std::nullopt;
  }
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
