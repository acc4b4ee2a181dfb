#pragma once

#include "engine/http/client.hpp"
#include "engine/http/spare_strings.hpp"

namespace kvroute::http {

// A proxy that keeps the client's request, and sends it to the one server that we name.
class Gateway {
 public:
  virtual ~Gateway() = default;
  // In the place of Client::send. The reply must not outlive the exchange.
  virtual io::Task<std::shared_ptr<Inbound>> forward(const Call& call) = 0;
  virtual bool has_forwarded() const = 0;
  // The reply is the gateway's own error, for a limit of its own.
  virtual bool has_failed_itself() const = 0;
  // Until the server's body has begun, a response can only be sent whole.
  virtual bool can_stream() const = 0;
  // The servers that it allows; null for any.
  virtual const Endpoints* subset() const = 0;
};

// One request, read whole, and the way to answer it.
class Exchange {
 public:
  Exchange(io::Loop& on, std::size_t thread_index, const Head& request, std::string_view from,
           std::atomic<std::size_t>& buffered_bytes, std::size_t max_buffered_bytes)
      : loop(on), thread(thread_index), head(request), client(from), allowance(buffered_bytes, max_buffered_bytes) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  virtual ~Exchange() { drop_body(); }

  io::Task<> reply(Response response);

  // Starts a response whose body follows through send(). Nothing is written until then.
  virtual void begin(unsigned status, std::string_view reason, std::string_view header_lines,
                     std::optional<std::uint64_t> content_length) = 0;
  // Waits while the client is slow. False if it has gone. A response that never gets its `last` is cut off, so that
  // the client can tell.
  virtual io::Task<bool> send(std::string_view data, bool last) = 0;
  // Ends a send() that waits for a client who has stopped listening.
  virtual void abandon() = 0;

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

  io::Loop& loop;
  const std::size_t thread;  // Which of the server's loops this is.
  const Head& head;
  const std::string_view client;  // The IP address of the client, or of its gateway.
  Gateway* gateway = nullptr;     // Null if we call the worker ourselves.
  std::string body;
  std::string standing_headers;  // They go on whatever reply it gets.
  Allowance allowance;           // For the body.
  io::Cancel cancel;             // Requested when the client hangs up, or ends its side of the connection.

 protected:
  // Awaits a write that could not be done at once.
  io::Task<bool> wait_for_client(io::Task<bool> writing);

  unsigned status_ = 0;

 private:
  bool is_sending_ = false;
  bool was_held_up_ = false;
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

  // The refusal of a request that is over one of the server's limits.
  enum class Limit { connections, head, body, buffered_bytes };
  Response over_limit(std::string_view path, Limit limit) const;
};

}  // namespace kvroute::http
