#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

namespace kvroute {

// A range of IP addresses. IPv4 is held as IPv4-mapped IPv6.
class Network {
 public:
  // ADDRESS/BITS, or one address.
  static std::optional<Network> parse(std::string_view text);

  bool contains(std::string_view address) const;
  bool is_loopback() const;

 private:
  bool contains(const Network& other) const;

  std::array<unsigned char, 16> bytes_{};
  unsigned bits_ = 128;
};

// Whether an `allow_from` list lets that address in. An empty one names no limit.
bool is_allowed(std::span<const Network> allow_from, std::string_view address);

// Whether only this machine can reach a port on `host`.
bool is_loopback_host(std::string_view host);

}  // namespace kvroute
