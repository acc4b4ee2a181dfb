#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>

namespace kvroute {

// Where a node is, or where to listen.
struct Url {
  std::string host;  // Lower case; IPv6 without brackets.
  std::uint16_t port = 0;
  std::string path;  // Put before every route. Empty, or from '/' with no '/' at its end.

  bool tls = false;

  std::string authority() const;  // host:port
  std::string text() const;       // http://host:port/path
  bool operator==(const Url&) const = default;
};

// A set of servers by their addresses.
class Endpoints {
 public:
  // Adds HOST:PORT, or a host with all its ports. Anything else adds nothing.
  void add(std::string_view text);
  bool contains(const Url& url) const;

 private:
  std::set<std::pair<std::string, std::uint16_t>> servers_;  // Port 0 stands for all.
};

class UrlError : public std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Reads a URL as people type it: the scheme is optional, and a trailing slash or /v1 is dropped. Throws UrlError.
Url parse_url(std::string_view text);
// Reads HOST:PORT, or a port alone for loopback. Port 0 asks for a free one. Throws UrlError.
Url parse_listen_address(std::string_view text);
// Checks and normalises a host name or IP address. Throws UrlError.
std::string parse_host(std::string_view text);

// Escapes all but the unreserved characters.
std::string percent_encoded(std::string_view text);
// Undoes %XX. A malformed escape stays as it is, as it does in the engines.
std::string percent_decoded(std::string_view text);
// The decoded value of the last parameter with this key. `query` is without its question mark.
std::optional<std::string> query_value(std::string_view query, std::string_view key);

}  // namespace kvroute
