#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "base/url.hpp"
#include "engine/io/loop.hpp"
#include "engine/io/tls.hpp"

namespace kvroute::io {

// `refused` says that nothing listens at the address. `unreachable` does not say whether anything does.
enum class Fault { none, unreachable, refused, closed, timeout, cancelled, malformed, too_large, untrusted, no_room };

// Whether there never was a connection to send a request on.
inline bool never_connected(Fault fault) {
  return fault == Fault::unreachable || fault == Fault::refused || fault == Fault::untrusted;
}

// For messages: "timed out" and the like.
std::string_view describe(Fault fault);

// A TCP connection on one loop, with TLS or without. One read and one write may wait at a time.
class Socket {
 public:
  struct Impl;
  using Parts = std::array<std::string_view, 3>;

  class [[nodiscard]] Read {
   public:
    Read(Impl& socket, std::span<char> space) : socket_(socket), space_(space) {}
    bool await_ready() const;
    void await_suspend(std::coroutine_handle<> waiter);
    std::size_t await_resume() const;

   private:
    Impl& socket_;
    std::span<char> space_;
  };

  explicit Socket(Loop& loop);
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  // Takes over a connected descriptor, as from Listener::accept. With `tls`, it is the server's side of a handshake.
  Task<bool> adopt(int descriptor, Tls* tls = nullptr);
  // `tls` is for an https URL; null trusts the system's authorities.
  Task<bool> connect(const Url& url, Tls* tls = nullptr);

  // The bytes read. 0 means a fault, no space, or stop_reading().
  Read read_some(std::span<char> space) { return {*impl_, space}; }
  // The bytes that are there already, with no trip through the loop. Under TLS, and after a failure, there are none.
  std::size_t try_read(std::span<char> space);
  // Ends the waiting read, and leaves the connection open. Under TLS a read may need it twice.
  void stop_reading();
  // Sends the parts in one call where it can. The other side has `timeout` to take each piece. After a failure, what
  // that side has sent is still readable.
  Task<bool> write(Parts parts, Duration timeout);
  // Nearly every write fits the kernel's buffer, and needs no trip through the loop. This sends what it can at once,
  // and returns whether that was all. If not, write() must follow with what is left of `parts`.
  bool try_write(Parts& parts);
  // No read or write may be waiting. Under TLS, later reads give the raw bytes.
  void finish_writing();
  // Closes the socket with Fault::timeout at `deadline`. Cheap enough to call before every read.
  void expire_at(Time deadline);
  void close(Fault why);
  // Why nothing more can be read. After the other side's last byte it is `closed`, and writing may still work.
  Fault fault() const;
  // Whether the other side ended its bytes in order, and not by a reset.
  bool has_ended_cleanly() const;

 private:
  std::shared_ptr<Impl> impl_;
};

class Listener {
 public:
  struct Accepted {
    int descriptor = -1;  // Negative once the listener is closed.

    std::string client;  // Its IP address.
  };

  // Throws std::runtime_error if the address cannot be bound.
  Listener(Loop& loop, const Url& address);
  ~Listener();

  // With the port that was bound.
  Url address() const;
  // Waits out a shortage of descriptors.
  Task<Accepted> accept();
  void close();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace kvroute::io
