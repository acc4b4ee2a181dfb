#include "engine/io/address.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <array>
#include <cstring>
#include <thread>

#include "engine/io/reactor.hpp"
#include "engine/io/socket.hpp"

namespace kvroute::io {

struct PendingLookUp {
  Addresses found;
  std::vector<Signal*> waiting;
};

namespace {

// Beyond this many names at once, the next waits for its turn.
constexpr std::size_t kMaxLookUps = 64;

Addresses get_addresses(const std::string& host, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first);
  if (error != 0) return error == EAI_NONAME || error == EAI_NODATA ? Addresses(std::in_place) : std::nullopt;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<Address> found;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    Address& address = found.emplace_back();
    address.size = std::min(address.size, each->ai_addrlen);
    std::memcpy(&address.storage, each->ai_addr, address.size);
  }
  return found;
}

// getaddrinfo cannot be interrupted, so the thread may outlive the loop. Its answer is then never opened.
bool start_look_up(Reactor& reactor, const std::string& host) {
  try {
    std::thread([&reactor, host, mailbox = reactor.mailbox] {
      mailbox->post([&reactor, host, found = look_up_and_block(host)] {
        const std::shared_ptr<PendingLookUp> pending = reactor.look_ups.extract(host).mapped();
        pending->found = found;
        for (Signal* signal : pending->waiting) signal->notify();
      });
    }).detach();
  } catch (const std::system_error&) {
    return false;
  }
  reactor.look_ups[host] = std::make_shared<PendingLookUp>();
  return true;
}

}  // namespace

std::string Address::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (sockaddr_in ipv4{}; family() == AF_INET) {
    std::memcpy(&ipv4, &storage, sizeof ipv4);
    return inet_ntop(AF_INET, &ipv4.sin_addr, text.data(), text.size());
  }
  const bool is_mapped = IN6_IS_ADDR_V4MAPPED(&storage.sin6_addr);
  return inet_ntop(is_mapped ? AF_INET : AF_INET6, &storage.sin6_addr.s6_addr[is_mapped ? 12 : 0], text.data(),
                   text.size());
}

Addresses look_up_and_block(const std::string& host) { return get_addresses(host, 0); }

// NOLINTNEXTLINE(performance-unnecessary-value-param)
Task<Addresses> look_up(Loop& loop, std::string host, Cancel* cancel) {
  if (Addresses literal = get_addresses(host, AI_NUMERICHOST); literal && !literal->empty()) co_return literal;
  Reactor& reactor = loop.reactor();
  Signal done(loop);
  const Cancel::Scope scope(cancel, [&done] { done.notify(); });
  while (reactor.look_ups.size() >= kMaxLookUps && !reactor.look_ups.contains(host)) {
    const bool cancelled = co_await done.wait(now() + std::chrono::milliseconds(10));
    if (cancelled || loop.stopping()) co_return std::nullopt;
  }
  if (!reactor.look_ups.contains(host) && !start_look_up(reactor, host)) co_return std::nullopt;
  const std::shared_ptr<PendingLookUp> pending = reactor.look_ups.at(host);
  pending->waiting.push_back(&done);
  co_await done.wait();
  std::erase(pending->waiting, &done);
  co_return pending->found;
}

Task<std::optional<std::vector<std::string>>> resolve(Loop& loop, std::string host) {
  const Addresses addresses = co_await look_up(loop, std::move(host), nullptr);
  if (!addresses) co_return std::nullopt;
  std::vector<std::string> hosts;
  hosts.reserve(addresses->size());
  for (const Address& address : *addresses) hosts.push_back(address.host());
  co_return hosts;
}

}  // namespace kvroute::io
