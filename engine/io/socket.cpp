#include "engine/io/socket.hpp"

#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>

#include "engine/io/address.hpp"
#include "engine/io/reactor.hpp"

namespace kvroute::io {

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

struct Socket::Impl final : Watcher {
  explicit Impl(Loop& owner) : Watcher(owner.reactor()), loop(owner) {
    if (owner.stopping()) fault = Fault::cancelled;
  }

  void interrupt() override { close(Fault::cancelled); }

  void close(Fault why) {
    if (fault == Fault::none) fault = why;
    close_descriptor();
    clear_alarm();
    wake(reader);
    wake(writer);
    if (resolving != nullptr) resolving->request();
  }

  // The alarm only ever moves earlier. When it rings ahead of a deadline that has moved on, it is set again.
  void ring() override { deadline <= now() ? close(Fault::timeout) : set_alarm(deadline); }

  void take_events(std::uint32_t events) override {
    peer_has_closed = peer_has_closed || (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    readable = readable || peer_has_closed || (events & EPOLLIN) != 0;
    if ((events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0) wake(writer);
    if (reader && try_read()) wake(reader);
    reads_in_a_row = 0;
  }

  bool open(int opened) {
    const int yes = 1;
    setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    readable = peer_has_closed = false;
    return watch(opened);
  }

  // Returns errno, or 0.
  Task<int> connect(const Address& address) {
    const int opened = ::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (opened < 0) co_return errno;
    int error = ::connect(opened, address.data(), address.size) == 0 ? 0 : errno;
    if (!open(opened)) co_return ENOBUFS;
    if (error != EINPROGRESS) co_return error;
    co_await writer;
    socklen_t size = sizeof error;
    co_return getsockopt(descriptor(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
  }

  // Whether a TLS call that gave `result` only has to be made again.
  bool tls_must_wait(int result) const {
    const int why = SSL_get_error(session.get(), result);
    return why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE;
  }

  // Every event of a socket with room to write wakes the writer, so that also serves to wait for bytes.
  Task<bool> shake_hands() {
    while (fault == Fault::none) {
      ERR_clear_error();
      const int result = SSL_do_handshake(session.get());
      if (result == 1) co_return true;
      if (!tls_must_wait(result)) break;
      co_await writer;
    }
    close(Fault::untrusted);
    co_return false;
  }

  // Returns whether it got bytes.
  bool try_read() {
    if (session) {
      ERR_clear_error();
      const int result = SSL_read_ex(session.get(), space.data(), space.size(), bytes_read);
      if (result != 1 && !tls_must_wait(result)) close(Fault::closed);
      return result == 1;
    }
    if (!readable) return false;
    const ssize_t bytes = ::recv(descriptor(), space.data(), space.size(), 0);
    if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) close(Fault::closed);
    // After a short read there is nothing left, and asking again would cost a system call for each read.
    readable = peer_has_closed || bytes == std::ssize(space);
    if (bytes > 0) *bytes_read = static_cast<std::size_t>(bytes);
    return bytes > 0;
  }

  // Both return the bytes taken, which are 0 if the peer is slow, or nothing on a failure.
  std::optional<std::size_t> send_tls(std::string_view part) const {
    std::size_t sent = 0;
    ERR_clear_error();
    const int result = SSL_write_ex(session.get(), part.data(), part.size(), &sent);
    if (result != 1 && SSL_get_error(session.get(), result) != SSL_ERROR_WANT_WRITE) return std::nullopt;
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
    const ssize_t sent = ::sendmsg(descriptor(), &message, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) return std::nullopt;
    return static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
  }

  Loop& loop;
  Tls::Session session{nullptr, nullptr};
  Waiter reader, writer;
  std::span<char> space;  // Of the read that waits, as is the next.
  std::size_t* bytes_read = nullptr;
  std::size_t reads_in_a_row = 0;  // Since its last event.
  bool readable = false;
  bool peer_has_closed = false;
  Time deadline = kNever;
  Cancel* resolving = nullptr;
  Fault fault = Fault::none;
};

Socket::Socket(Loop& loop) : impl_(std::make_unique<Impl>(loop)) {}

Socket::~Socket() {
  if (impl_->session) finish_writing();
}

void Socket::adopt(int descriptor, Tls* tls) {
  if (!impl_->open(descriptor) || impl_->fault != Fault::none) return close(Fault::closed);
  if (tls != nullptr) impl_->session = tls->session(descriptor);
}

Task<bool> Socket::connect(const Url& url, Tls* tls) {
  Cancel cancel;
  impl_->resolving = &cancel;
  const Addresses addresses = co_await look_up(impl_->loop, url.host, &cancel);
  impl_->resolving = nullptr;
  for (Address address : addresses.value_or(std::vector<Address>())) {
    if (impl_->fault != Fault::none) break;
    address.set_port(url.port);
    const int error = co_await impl_->connect(address);
    if (error == 0 && impl_->fault == Fault::none) {
      if (!url.tls) co_return true;
      impl_->session = (tls != nullptr ? *tls : Tls::system_client()).session(impl_->descriptor(), url.host);
      co_return co_await impl_->shake_hands();
    }
    if (error == EMFILE || error == ENFILE || error == ENOBUFS) close(Fault::no_room);
    impl_->close_descriptor();
  }
  close(Fault::unreachable);
  co_return false;
}

bool Socket::Read::await_ready() const { return socket_.fault != Fault::none; }

// Bytes that were there already are used while they are in the processor's cache. But a fast peer must not keep the
// loop to itself.
void Socket::Read::await_suspend(std::coroutine_handle<> waiter) {
  socket_.reader.await_suspend(waiter);
  socket_.space = space_.first(std::min(space_.size(), kMaxBytesPerCall));
  socket_.bytes_read = &bytes_;
  if (!socket_.try_read()) return;
  ++socket_.reads_in_a_row <= 2 ? socket_.wake_first(socket_.reader) : socket_.wake(socket_.reader);
}

void Socket::stop_reading() { impl_->wake(impl_->reader); }

Task<bool> Socket::write(std::span<std::string_view> parts, Duration timeout) {
  for (bool has_sent = false; impl_->fault == Fault::none; has_sent = true) {
    while (!parts.empty() && parts.front().empty()) parts = parts.subspan(1);
    if (parts.empty()) co_return true;
    if (has_sent && parts.front().size() > kMaxBytesPerCall) co_await impl_->loop.yield();
    if (impl_->fault != Fault::none) break;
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
    expire_at(std::min(deadline, now() + timeout));
    co_await impl_->writer;
    expire_at(deadline);
  }
  co_return false;
}

void Socket::finish_writing() {
  if (impl_->fault != Fault::none) return;
  if (impl_->session) SSL_shutdown(impl_->session.get());
  ::shutdown(impl_->descriptor(), SHUT_WR);
}

// Asks the kernel, since the loop may not have seen the latest event yet.
bool Socket::is_quiet() {
  if (impl_->fault != Fault::none) return false;
  char byte = 0;
  if (!impl_->session) return ::recv(impl_->descriptor(), &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN;
  // Session tickets may arrive at any time, and are not data.
  ERR_clear_error();
  const int result = SSL_peek(impl_->session.get(), &byte, 1);
  return result <= 0 && impl_->tls_must_wait(result);
}

void Socket::expire_at(Time deadline) {
  impl_->deadline = deadline;
  if (deadline < impl_->alarm() && impl_->fault == Fault::none) impl_->set_alarm(deadline);
}

void Socket::close(Fault why) { impl_->close(why); }
Fault Socket::fault() const { return impl_->fault; }

}  // namespace kvroute::io
