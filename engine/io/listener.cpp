#include <algorithm>
#include <system_error>

#include "base/log.hpp"
#include "engine/io/address.hpp"
#include "engine/io/reactor.hpp"
#include "engine/io/socket.hpp"

namespace kvroute::io {

struct Listener::Impl final : Watcher {
  explicit Impl(Loop& owner) : Watcher(owner.reactor()), loop(owner) {}

  void interrupt() override {
    close_descriptor();
    wake(waiter);
  }
  void take_events(std::uint32_t /*events*/) override { wake(waiter); }

  Loop& loop;
  Waiter waiter;
  Url address;
};

Listener::Listener(Loop& loop, const Url& address) : impl_(std::make_unique<Impl>(loop)) {
  const auto fail = [&](std::string_view why) {
    throw std::runtime_error(fmt::format("cannot listen on {}: {}", address.authority(), why));
  };
  const std::vector<Address> found = look_up_and_block(address.host).value_or(std::vector<Address>());
  if (found.empty()) fail("there is no such host");
  const auto ipv4 = std::ranges::find(found, AF_INET, &Address::family);
  Address local = ipv4 != found.end() ? *ipv4 : found.front();
  local.set_port(address.port);
  const int opened = ::socket(local.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const int yes = 1;
  if (opened < 0 || !impl_->watch(opened) || setsockopt(opened, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      ::bind(opened, local.data(), local.size) != 0 || ::listen(opened, SOMAXCONN) != 0 ||
      getsockname(opened, local.data(), &local.size) != 0)
    fail(std::generic_category().message(errno));
  impl_->address = {local.host(), local.port()};
}

Listener::~Listener() = default;
Url Listener::address() const { return impl_->address; }
void Listener::close() { impl_->interrupt(); }

Task<Listener::Accepted> Listener::accept() {
  bool warned = false;
  while (impl_->descriptor() >= 0) {
    Address peer;
    const int descriptor = ::accept4(impl_->descriptor(), peer.data(), &peer.size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor >= 0) co_return Accepted{descriptor, peer.host()};
    if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      if (!std::exchange(warned, true)) log::warn("out of file descriptors or memory; new connections must wait");
      co_await impl_->loop.sleep_until(now() + std::chrono::milliseconds(50));
    } else if (errno == EAGAIN) {
      co_await impl_->waiter;
    }
  }
  co_return Accepted{};
}

}  // namespace kvroute::io
