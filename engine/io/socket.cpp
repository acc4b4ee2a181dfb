#include "engine/io/socket.hpp"

#include <array>
#include <boost/asio/ssl/stream.hpp>

#include "engine/io/asio.hpp"
#include "engine/io/resolver.hpp"

namespace kvroute::io {

namespace {

// The kernel may not give up the core in the middle of a copy.
constexpr std::size_t kMaxBytesPerCall = 256 << 10;

auto next_buffers(const Socket::Parts& parts) {
  std::array<asio::const_buffer, std::tuple_size_v<Socket::Parts>> buffers;
  for (std::size_t i = 0, room = kMaxBytesPerCall; i < parts.size(); room -= buffers[i++].size())
    buffers[i] = asio::buffer(parts[i], room);
  return buffers;
}

void drop_front(Socket::Parts& parts, std::size_t bytes) {
  for (std::string_view& part : parts) {
    const std::size_t taken = std::min(bytes, part.size());
    part.remove_prefix(taken);
    bytes -= taken;
  }
}

}  // namespace

std::string_view describe(Fault fault) {
  constexpr std::array kTexts = {"worked",
                                 "could not be reached",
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

// Shared with its timer's handler alone, which can still be queued when the socket has gone.
struct Socket::Impl final : Interruptible, std::enable_shared_from_this<Impl> {
  using Interruptible::Interruptible;

  void interrupt() override { close(Fault::cancelled); }
  void close(Fault why) {
    if (fault == Fault::none) fault = why;
    close_descriptor();
    timer.cancel();
    closed.request();
  }
  void close_descriptor() {
    ErrorCode ignored;
    std::ignore = socket.close(ignored);
  }

  // The timer only ever moves earlier. When it runs out ahead of a deadline that has moved on, it is set again.
  void expire_at(Time when) {
    deadline = when;
    if (deadline >= timer_at || closed.requested()) return;
    timer.expires_at(timer_at = deadline);
    timer.async_wait([self = shared_from_this()](ErrorCode error) {
      if (!error) self->check_deadline();
    });
  }
  void check_deadline() {
    timer_at = kNever;
    if (now() < deadline) return expire_at(deadline);
    if (has_next_address) return close_descriptor();
    close(Fault::timeout);
  }

  void set_options() {
    ErrorCode ignored;
    std::ignore = socket.set_option(asio::ip::tcp::no_delay(true), ignored);
    std::ignore = socket.non_blocking(true, ignored);
  }

  // Each address gets a share of the time that is left, so that a dead one hides no other, and enough for a distant
  // host.
  Task<bool> connect(const Url& url) {
    const std::vector<std::string> addresses = co_await addresses_to_try(loop, url.host, closed);
    const Time last_deadline = deadline;
    Completion done;
    // A look-up that failed for want of a descriptor says nothing about the host.
    if (addresses.empty()) std::ignore = socket.open(asio::ip::tcp::v4(), done.error);
    for (std::size_t i = 0; i < addresses.size() && fault == Fault::none && !is_out_of_room(done.error); ++i) {
      const Duration left = last_deadline - now();
      const Duration share = left / static_cast<std::int64_t>(addresses.size() - i);
      expire_at(now() + std::max(share, std::min<Duration>(left / 2, std::chrono::seconds(1))));
      has_next_address = i + 1 < addresses.size();
      close_descriptor();
      socket.async_connect({asio::ip::make_address(addresses[i]), url.port}, done.handler());
      co_await done;
      has_next_address = false;
      expire_at(last_deadline);
      if (done.error || !socket.is_open()) continue;
      if (i != 0) note_working_address(url.host, addresses[i]);
      set_options();
      co_return true;
    }
    if (is_out_of_room(done.error)) close(Fault::no_room);
    close(done.error == asio::error::connection_refused ? Fault::refused : Fault::unreachable);
    co_return false;
  }

  Task<bool> shake_hands(asio::ssl::stream_base::handshake_type role) {
    Completion done;
    tls->async_handshake(role, done.handler());
    co_await done;
    if (done.error) close(Fault::untrusted);
    co_return fault == Fault::none;
  }

  TcpSocket socket{loop.impl().context};
  std::optional<asio::ssl::stream<TcpSocket&>> tls;
  Completion reading;
  Timer timer{loop.impl().context};
  Time deadline = kNever, timer_at = kNever;
  Cancel closed;
  Fault fault = loop.stopping() ? Fault::cancelled : Fault::none;
  bool has_next_address = false;
  bool was_reset = false;
};

Socket::Socket(Loop& loop) : impl_(std::make_shared<Impl>(loop)) {}

Socket::~Socket() {
  if (impl_->tls) finish_writing();
  close(Fault::closed);
}

Task<bool> Socket::adopt(int descriptor, Tls* tls) {
  ErrorCode error;
  // The protocol matters only to queries about addresses, which we never make.
  if (impl_->socket.assign(asio::ip::tcp::v4(), descriptor, error)) ::close(descriptor);
  if (error || impl_->fault != Fault::none) {
    close(Fault::closed);
    co_return false;
  }
  impl_->set_options();
  if (tls == nullptr) co_return true;
  impl_->tls.emplace(impl_->socket, tls->new_session());
  co_return co_await impl_->shake_hands(asio::ssl::stream_base::server);
}

Task<bool> Socket::connect(const Url& url, Tls* tls) {
  const bool is_connected = co_await impl_->connect(url);
  if (!is_connected || !url.tls) co_return is_connected;
  impl_->tls.emplace(impl_->socket, (tls != nullptr ? *tls : Tls::system_client()).new_session(url.host));
  co_return co_await impl_->shake_hands(asio::ssl::stream_base::client);
}

bool Socket::Read::await_ready() const {
  socket_.reading = {};
  return socket_.fault != Fault::none || space_.empty();
}

void Socket::Read::await_suspend(std::coroutine_handle<> waiter) {
  const asio::mutable_buffer buffer(space_.data(), std::min(space_.size(), kMaxBytesPerCall));
  socket_.reading.waiter = waiter;
  if (socket_.tls) return socket_.tls->async_read_some(buffer, socket_.reading.handler());
  socket_.socket.async_read_some(buffer, socket_.reading.handler());
}

// The end of the other side's bytes leaves the descriptor open, since that side may still be reading.
std::size_t Socket::Read::await_resume() const {
  const ErrorCode error = socket_.reading.error;
  if (error && error != asio::error::operation_aborted && socket_.fault == Fault::none) {
    socket_.fault = Fault::closed;
    // Many servers end TLS without its closing alert.
    if (error != asio::error::eof && error != asio::ssl::error::stream_truncated) socket_.was_reset = true;
  }
  return socket_.reading.bytes;
}

std::size_t Socket::try_read(std::span<char> space) {
  if (impl_->tls) return 0;
  ErrorCode error;
  const std::size_t bytes =
      impl_->socket.read_some(asio::buffer(space.data(), std::min(space.size(), kMaxBytesPerCall)), error);
  if (error == asio::error::connection_reset) impl_->was_reset = true;
  return bytes;
}

void Socket::stop_reading() {
  ErrorCode ignored;
  std::ignore = impl_->socket.cancel(ignored);
}

bool Socket::try_write(Parts& parts) {
  ErrorCode error;
  if (!impl_->tls) drop_front(parts, impl_->socket.write_some(next_buffers(parts), error));
  return !error && std::ranges::all_of(parts, &std::string_view::empty);
}

Task<bool> Socket::write(Parts parts, Duration timeout) {
  Impl& self = *impl_;
  Completion done;
  while (self.socket.is_open() && !done.error) {
    if (std::ranges::all_of(parts, &std::string_view::empty)) co_return true;
    const Time deadline = self.deadline;
    self.expire_at(std::min(deadline, now() + timeout));
    if (self.tls) {
      self.tls->async_write_some(next_buffers(parts), done.handler());
    } else {
      self.socket.async_write_some(next_buffers(parts), done.handler());
    }
    co_await done;
    self.expire_at(deadline);
    drop_front(parts, done.bytes);
  }
  self.was_reset = true;  // The kernel reports a reset once, so a later read would not.
  co_return false;
}

void Socket::finish_writing() {
  ErrorCode ignored;
  if (impl_->tls && impl_->socket.is_open()) {
    // Sends the closing alert, without waiting for the other side's.
    SSL_set_shutdown(impl_->tls->native_handle(), SSL_RECEIVED_SHUTDOWN);

    std::ignore = impl_->tls->shutdown(ignored);
    impl_->tls.reset();
  }
  std::ignore = impl_->socket.shutdown(TcpSocket::shutdown_send, ignored);
}

void Socket::expire_at(Time deadline) { impl_->expire_at(deadline); }
void Socket::close(Fault why) { impl_->close(why); }
Fault Socket::fault() const { return impl_->fault; }
bool Socket::has_ended_cleanly() const { return impl_->fault == Fault::closed && !impl_->was_reset; }

}  // namespace kvroute::io
