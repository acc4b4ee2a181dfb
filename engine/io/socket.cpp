#include "engine/io/socket.hpp"

#include "engine/io/loop_impl.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <boost/asio/ip/tcp.hpp>

#include "engine/base/log.hpp"

namespace kvroute::io {

using asio::ip::tcp;
using TcpSocket = asio::basic_stream_socket<tcp, Executor>;

// The kernel may not give up the core in the middle of a copy.
constexpr std::size_t kMaxBytesPerCall = 256 << 10;

std::string_view describe(Fault fault) {
  constexpr std::array kTexts = {"worked",
                                 "could not be reached",
                                 "closed the connection",
                                 "timed out",
                                 "was cancelled",
                                 "sent a malformed reply",
                                 "sent more than the limit",
                                 "failed the TLS handshake (see its certificate, and tls.ca_file)",
                                 "was not called, since the router is out of file descriptors"};
  return kTexts.at(static_cast<std::size_t>(fault));
}

namespace {

// getaddrinfo cannot be interrupted, so a look-up may outlive whoever waits for it.
struct LookUp {
  explicit LookUp(Loop& loop) : done(loop) {}

  static std::shared_ptr<LookUp> start(tcp::resolver& resolver, Loop& loop, const std::string& host,
                                       std::uint16_t port) {
    auto look_up = std::make_shared<LookUp>(loop);
    resolver.async_resolve(host, std::to_string(port), tcp::resolver::numeric_service,
                           [look_up](const ErrorCode& error, const tcp::resolver::results_type& results) {
                             look_up->found.assign(results.begin(), results.end());
                             look_up->answered =
                                 !error || error == asio::error::host_not_found || error == asio::error::no_data;
                             look_up->done.notify();
                           });
    return look_up;
  }

  Signal done;
  std::vector<tcp::endpoint> found;
  bool answered = false;
};

}  // namespace

Task<std::optional<std::vector<std::string>>> resolve(Loop& loop, std::string host) {
  tcp::resolver resolver(loop.impl().context);
  const std::shared_ptr<LookUp> look_up = LookUp::start(resolver, loop, host, 0);
  co_await look_up->done.wait();
  if (!look_up->answered) co_return std::nullopt;
  std::vector<std::string> addresses;
  addresses.reserve(look_up->found.size());
  for (const tcp::endpoint& endpoint : look_up->found) addresses.push_back(endpoint.address().to_string());
  co_return addresses;
}

struct Socket::Impl final : Interruptible, std::enable_shared_from_this<Impl> {
  explicit Impl(Loop& owner) : loop(owner), socket(owner.impl().context), timer(owner.impl().context) {
    owner.impl().waitables.push_back(*this);
    if (owner.stopping()) fault = Fault::cancelled;
  }

  void interrupt() override { close(Fault::cancelled); }

  void close(Fault why) {
    if (fault == Fault::none) fault = why;
    ErrorCode ignored;
    std::ignore = socket.close(ignored);
    timer.cancel();
    if (resolving != nullptr) resolving->notify();
  }

  // The timer only ever moves earlier. When it fires ahead of a deadline that has moved on, it is set again.
  void arm() {
    armed_for = deadline;
    timer.expires_at(deadline);
    timer.async_wait([self = shared_from_this()](const ErrorCode& error) {
      if (error || self->fault != Fault::none) return;
      self->armed_for = kNever;
      if (self->deadline <= now()) {
        self->close(Fault::timeout);
      } else if (self->deadline != kNever) {
        self->arm();
      }
    });
  }

  void tune() {
    ErrorCode ignored;
    std::ignore = socket.set_option(tcp::no_delay(true), ignored);
  }

  Task<std::vector<tcp::endpoint>> resolve(const Url& url) {
    ErrorCode error;
    const asio::ip::address literal = asio::ip::make_address(url.host, error);
    if (!error) co_return std::vector<tcp::endpoint>(1, tcp::endpoint(literal, url.port));

    tcp::resolver resolver(loop.impl().context);
    const std::shared_ptr<LookUp> look_up = LookUp::start(resolver, loop, url.host, url.port);
    resolving = &look_up->done;
    co_await look_up->done.wait();
    resolving = nullptr;
    co_return look_up->found;
  }

  void begin_tls(Tls& tls, const std::string& host) {
    ErrorCode ignored;
    std::ignore = socket.native_non_blocking(true, ignored);
    session = tls.session(socket.native_handle(), host);
  }

  // What a TLS call that gave `result` waits for. Nothing if it has failed.
  std::optional<TcpSocket::wait_type> tls_wait(int result) const {
    const int why = SSL_get_error(session.get(), result);
    if (why == SSL_ERROR_WANT_READ) return TcpSocket::wait_read;
    if (why == SSL_ERROR_WANT_WRITE) return TcpSocket::wait_write;
    return std::nullopt;
  }

  Task<bool> shake_hands() {
    while (fault == Fault::none) {
      ERR_clear_error();
      const int result = SSL_do_handshake(session.get());
      if (result == 1) co_return true;
      const auto wanted = tls_wait(result);
      if (!wanted) break;
      Completion ready([&](auto handler) { socket.async_wait(*wanted, std::move(handler)); });
      co_await ready;
    }
    close(Fault::untrusted);
    co_return false;
  }

  void read_tls(std::span<char> space, std::size_t& bytes, std::coroutine_handle<> waiter) {
    ERR_clear_error();
    const int result = SSL_read_ex(session.get(), space.data(), space.size(), &bytes);
    const auto wanted = result == 1 ? std::nullopt : tls_wait(result);
    if (!wanted) {
      if (result != 1) close(Fault::closed);
      loop.post([waiter] { waiter.resume(); });
      return;
    }
    socket.async_wait(*wanted, [this, space, &bytes, waiter, stops_then = stops](const ErrorCode& error) {
      error || fault != Fault::none || stops != stops_then ? waiter.resume() : read_tls(space, bytes, waiter);
    });
  }

  // Both return the bytes taken, which are 0 if the peer is slow, or nothing on a failure.
  std::optional<std::size_t> send_tls(std::string_view part) const {
    std::size_t sent = 0;
    ERR_clear_error();
    const int result = SSL_write_ex(session.get(), part.data(), part.size(), &sent);
    if (result != 1 && tls_wait(result) != TcpSocket::wait_write) return std::nullopt;
    return sent;
  }

  // Sent directly, since nearly every write fits the socket's buffer and needs no trip through the loop.
  std::optional<std::size_t> send_plain(std::span<std::string_view> parts) {
    std::array<iovec, 4> vectors{};
    msghdr message{};
    message.msg_iov = vectors.data();
    for (const std::string_view part : parts.first(std::min(parts.size(), vectors.size()))) {
      ++message.msg_iovlen;
      if (part.size() > kMaxBytesPerCall) break;  // Nothing may follow a part that is cut.
    }
    for (std::size_t i = 0; i < message.msg_iovlen; ++i)
      vectors[i] = {const_cast<char*>(parts[i].data()), std::min(parts[i].size(), kMaxBytesPerCall)};
    const ssize_t sent = ::sendmsg(socket.native_handle(), &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) return std::nullopt;
    return static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
  }

  Loop& loop;
  TcpSocket socket;
  Tls::Session session{nullptr, nullptr};
  std::uint32_t stops = 0;  // Calls of stop_reading().
  Timer timer;
  Time deadline = kNever;
  Time armed_for = kNever;
  Signal* resolving = nullptr;
  Fault fault = Fault::none;
};

Socket::Socket(Loop& loop) : impl_(std::make_shared<Impl>(loop)) {}
Socket::~Socket() {
  if (impl_->session) finish_writing();
  impl_->close(Fault::closed);
}

void Socket::adopt(int descriptor, bool ipv6, Tls* tls) {
  ErrorCode error;
  std::ignore = impl_->socket.assign(ipv6 ? tcp::v6() : tcp::v4(), descriptor, error);
  if (error) ::close(descriptor);
  if (error || impl_->fault != Fault::none) return close(Fault::closed);
  impl_->tune();
  if (tls != nullptr) impl_->begin_tls(*tls, "");
}

Task<bool> Socket::connect(const Url& url, Tls* tls) {
  const std::vector<tcp::endpoint> endpoints = co_await impl_->resolve(url);
  for (const tcp::endpoint& endpoint : endpoints) {
    if (impl_->fault != Fault::none) break;
    Completion connected([&](auto handler) { impl_->socket.async_connect(endpoint, std::move(handler)); });
    ErrorCode error = co_await connected;
    if (!error && impl_->fault == Fault::none) {
      impl_->tune();
      if (!url.tls) co_return true;
      impl_->begin_tls(tls != nullptr ? *tls : Tls::system_client(), url.host);
      co_return co_await impl_->shake_hands();
    }
    if (error == asio::error::no_descriptors || error == asio::error::no_buffer_space || error.value() == ENFILE)
      close(Fault::no_room);
    std::ignore = impl_->socket.close(error);
  }
  close(Fault::unreachable);
  co_return false;
}

bool Socket::Read::await_ready() const { return socket_.fault != Fault::none; }

void Socket::Read::await_suspend(std::coroutine_handle<> waiter) {
  if (socket_.session) return socket_.read_tls(space_, bytes_, waiter);
  socket_.socket.async_read_some(asio::buffer(space_.data(), std::min(space_.size(), kMaxBytesPerCall)),
                                 [this, waiter](const ErrorCode& error, std::size_t bytes) {
                                   if (error && error != asio::error::operation_aborted) socket_.close(Fault::closed);
                                   bytes_ = bytes;
                                   waiter.resume();
                                 });
}

void Socket::stop_reading() {
  ++impl_->stops;
  ErrorCode ignored;
  std::ignore = impl_->socket.cancel(ignored);
}

Task<bool> Socket::write(std::span<std::string_view> parts, Duration patience) {
  while (impl_->fault == Fault::none) {
    while (!parts.empty() && parts.front().empty()) parts = parts.subspan(1);
    if (parts.empty()) co_return true;
    const std::optional<std::size_t> sent = impl_->session ? impl_->send_tls(parts.front()) : impl_->send_plain(parts);
    if (!sent) break;
    std::size_t left = *sent;
    for (std::string_view& part : parts) {
      const std::size_t taken = std::min(left, part.size());
      part.remove_prefix(taken);
      left -= taken;
    }
    if (*sent > 0) continue;
    const Time deadline = impl_->deadline;
    expire_at(std::min(deadline, now() + patience));
    Completion writable([this](auto handler) { impl_->socket.async_wait(TcpSocket::wait_write, std::move(handler)); });
    co_await writable;
    expire_at(deadline);
  }
  co_return false;
}

void Socket::finish_writing() {
  if (impl_->session && impl_->fault == Fault::none) SSL_shutdown(impl_->session.get());
  ErrorCode ignored;
  std::ignore = impl_->socket.shutdown(TcpSocket::shutdown_send, ignored);
}

void Socket::expire_at(Time deadline) {
  impl_->deadline = deadline;
  if (deadline < impl_->armed_for && impl_->fault == Fault::none) impl_->arm();
}

void Socket::close(Fault why) { impl_->close(why); }
Fault Socket::fault() const { return impl_->fault; }

struct Listener::Impl final : Interruptible {
  explicit Impl(Loop& owner) : loop(owner), acceptor(owner.impl().context) { owner.impl().waitables.push_back(*this); }
  void interrupt() override {
    ErrorCode ignored;
    std::ignore = acceptor.close(ignored);
  }

  Loop& loop;
  asio::basic_socket_acceptor<tcp, Executor> acceptor;
  Url address;
};

Listener::Listener(Loop& loop, const Url& address) : impl_(std::make_unique<Impl>(loop)) {
  try {
    tcp::resolver resolver(loop.impl().context);
    const auto found = resolver.resolve(address.host, std::to_string(address.port), tcp::resolver::numeric_service);
    const auto ipv4 =
        std::find_if(found.begin(), found.end(), [](const auto& e) { return e.endpoint().address().is_v4(); });
    impl_->acceptor = asio::basic_socket_acceptor<tcp, Executor>(
        loop.impl().context, (ipv4 != found.end() ? ipv4 : found.begin())->endpoint());
    impl_->acceptor.non_blocking(true);
    const tcp::endpoint bound = impl_->acceptor.local_endpoint();
    impl_->address = {bound.address().to_string(), bound.port()};
  } catch (const boost::system::system_error& error) {
    throw std::runtime_error(fmt::format("cannot listen on {}: {}", address.authority(), error.code().message()));
  }
}

Listener::~Listener() = default;
Url Listener::address() const { return impl_->address; }
void Listener::close() { impl_->interrupt(); }

Task<Listener::Accepted> Listener::accept() {
  bool warned = false;
  while (impl_->acceptor.is_open()) {
    tcp::endpoint peer;
    auto size = static_cast<socklen_t>(peer.capacity());
    const int descriptor = ::accept4(impl_->acceptor.native_handle(), peer.data(), &size, SOCK_CLOEXEC);
    if (descriptor >= 0) {
      asio::ip::address address = peer.address();
      const bool ipv6 = address.is_v6();
      if (ipv6 && address.to_v6().is_v4_mapped()) address = make_address_v4(asio::ip::v4_mapped, address.to_v6());
      co_return Accepted{descriptor, ipv6, address.to_string()};
    }
    if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      if (!std::exchange(warned, true)) log::warn("out of file descriptors or memory; new connections must wait");
      co_await impl_->loop.sleep_until(now() + std::chrono::milliseconds(50));
    } else if (errno == EAGAIN) {
      Completion pending(
          [this](auto handler) { impl_->acceptor.async_wait(TcpSocket::wait_read, std::move(handler)); });
      co_await pending;
    }
  }
  co_return Accepted{};
}

}  // namespace kvroute::io
