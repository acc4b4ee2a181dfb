#include <boost/asio/ip/v6_only.hpp>

#include "base/log.hpp"
#include "engine/io/asio.hpp"
#include "engine/io/socket.hpp"

namespace kvroute::io {
namespace {

using asio::ip::tcp;

// An IPv4 address that came through an IPv6 socket reads as itself.
std::string host_of(const tcp::endpoint& endpoint) {
  const asio::ip::address address = endpoint.address();
  if (address.is_v4()) return address.to_string();
  const asio::ip::address_v6 without_scope(address.to_v6().to_bytes());
  if (!without_scope.is_v4_mapped()) return without_scope.to_string();
  return asio::ip::make_address_v4(asio::ip::v4_mapped, without_scope).to_string();
}

}  // namespace

struct Listener::Impl final : Interruptible {
  using Interruptible::Interruptible;
  void interrupt() override { acceptor.close(); }

  // [::] stands for every address of either family, whatever the system's default is, and whether it has IPv6 or not.
  void listen(tcp::endpoint endpoint) {
    const bool is_for_all = endpoint.address() == asio::ip::address_v6::any();
    boost::system::error_code error;
    if (is_for_all && acceptor.open(tcp::v6(), error)) endpoint = {tcp::v4(), endpoint.port()};
    if (acceptor.is_open()) {
      acceptor.set_option(asio::ip::v6_only(false));
    } else {
      acceptor.open(endpoint.protocol());
    }
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    acceptor.bind(endpoint);
    acceptor.listen();
  }

  tcp::acceptor::rebind_executor<Executor>::other acceptor{loop.impl().context};
  Url address;
};

Listener::Listener(Loop& loop, const Url& address) : impl_(std::make_unique<Impl>(loop)) {
  try {
    const auto found = tcp::resolver(loop.impl().context).resolve(address.host, std::to_string(address.port), {});
    const auto ipv4 = std::ranges::find_if(found, [](const auto& each) { return each.endpoint().address().is_v4(); });
    impl_->listen((ipv4 != found.end() ? ipv4 : found.begin())->endpoint());
    impl_->address = {host_of(impl_->acceptor.local_endpoint()), impl_->acceptor.local_endpoint().port()};
  } catch (const boost::system::system_error& error) {
    const bool is_look_up = error.code().category() != asio::error::get_system_category();
    throw std::runtime_error(fmt::format("cannot listen on {}: {}", address.authority(),
                                         is_look_up ? "there is no such host" : error.code().message()));
  }
}

Listener::~Listener() = default;
Url Listener::address() const { return impl_->address; }
void Listener::close() { impl_->interrupt(); }

Task<Listener::Accepted> Listener::accept() {
  bool has_warned = false;
  while (impl_->acceptor.is_open()) {
    TcpSocket socket(impl_->loop.impl().context);
    tcp::endpoint client;
    Completion done;
    impl_->acceptor.async_accept(socket, client, done.handler());
    co_await done;
    if (!done.error) co_return Accepted{socket.release(), host_of(client)};
    if (!is_out_of_room(done.error)) continue;
    if (!has_warned) log::warn("out of file descriptors or memory; new connections must wait");
    has_warned = true;
    co_await impl_->loop.sleep_until(now() + std::chrono::milliseconds(50));
  }
  co_return Accepted{};
}

}  // namespace kvroute::io
