// Socket addresses and their look-up, for this folder alone.
#pragma once

#include <netinet/in.h>

#include <optional>
#include <string>
#include <vector>

#include "engine/io/loop.hpp"

namespace kvroute::io {

struct Address {
  sockaddr_in6 storage{};  // Or a sockaddr_in, which has its family and port in the same place.
  socklen_t size = sizeof storage;

  int family() const { return storage.sin6_family; }
  sockaddr* data() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* data() const { return reinterpret_cast<const sockaddr*>(&storage); }
  std::uint16_t port() const { return ntohs(storage.sin6_port); }
  void set_port(std::uint16_t port) { storage.sin6_port = htons(port); }
  // An IPv4 address that came through an IPv6 socket reads as itself.
  std::string host() const;
};

// None if there is no such name. Nothing if the look-up failed.
using Addresses = std::optional<std::vector<Address>>;

Addresses look_up_and_block(const std::string& host);
// Each name is looked up on a thread of its own, once for all who ask meanwhile, so one that hangs delays no other.
Task<Addresses> look_up(Loop& loop, std::string host, Cancel* cancel);

}  // namespace kvroute::io
