#include "engine/config/network.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <string>

namespace kvroute {

std::optional<Network> Network::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const bool is_ipv4 = text.find(':') == std::string_view::npos;
  const std::string address = (is_ipv4 ? "::ffff:" : "") + std::string(text.substr(0, slash));
  Network network;
  if ((is_ipv4 && text.find('.') == std::string_view::npos) ||
      inet_pton(AF_INET6, address.c_str(), network.bytes_.data()) != 1) {
    return std::nullopt;
  }
  if (slash == std::string_view::npos) return network;
  const auto [end, error] = std::from_chars(text.begin() + slash + 1, text.end(), network.bits_);
  if (error != std::errc() || end != text.end() || network.bits_ > (is_ipv4 ? 32U : 128U)) return std::nullopt;
  network.bits_ += is_ipv4 ? 96 : 0;
  return network;
}

bool Network::contains(const Network& other) const {
  for (unsigned bit = 0; bit < bits_; ++bit) {
    if (((bytes_[bit / 8] ^ other.bytes_[bit / 8]) & (0x80U >> (bit % 8))) != 0) return false;
  }
  return other.bits_ >= bits_;
}

bool Network::contains(std::string_view address) const {
  const std::optional<Network> one = parse(address.substr(0, address.find('%')));
  return one && contains(*one);
}

bool Network::is_loopback() const { return parse("127.0.0.0/8")->contains(*this) || parse("::1")->contains(*this); }

bool is_allowed(std::span<const Network> allow_from, std::string_view address) {
  return allow_from.empty() ||
         std::ranges::any_of(allow_from, [address](const Network& each) { return each.contains(address); });
}

bool is_loopback_host(std::string_view host) {
  const std::optional<Network> address = Network::parse(host);
  return address ? address->is_loopback() : host == "localhost";
}

}  // namespace kvroute
