#include "base/url.hpp"

#include <algorithm>

#include <boost/url/encode.hpp>
#include <boost/url/ipv6_address.hpp>
#include <boost/url/pct_string_view.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

#include "base/text.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxHostBytes = 253;
constexpr std::size_t kMaxPathBytes = 1024;

namespace urls = boost::urls;

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// Not Boost's parse_authority, which in 1.81 refuses a name that begins with an IPv4 address, such as 10.0.0.1.nip.io.
std::pair<std::string, std::optional<std::uint16_t>> split_authority(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) return {std::string(text), std::nullopt};
  if (!text.starts_with('[') && text.find(':') != colon)
    throw UrlError("put an IPv6 address in brackets, as in [::1]:8000");
  const std::string_view digits = text.substr(colon + 1);
  const double port = is_number(digits) ? parse_number(digits).value_or(-1) : -1;
  if (port < 0 || port > UINT16_MAX) throw UrlError("the port must be a number up to 65535");
  return {std::string(text.substr(0, colon)), static_cast<std::uint16_t>(port)};
}

std::string_view without_scheme(std::string_view text) {
  const std::size_t end = text.find("://");
  if (end == std::string_view::npos) return text;
  if (!equals_ignoring_case(text.substr(0, end), "http") && !equals_ignoring_case(text.substr(0, end), "https"))
    throw UrlError("only http:// and https:// are supported");
  return text.substr(end + 3);
}

std::string_view without_slashes(std::string_view text) {
  while (text.ends_with('/')) text.remove_suffix(1);
  return text;
}

}  // namespace

std::string Url::authority() const {
  return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" + std::to_string(port);
}

std::string Url::text() const { return (tls ? "https://" : "http://") + authority() + path; }

void Endpoints::add(std::string_view text) {
  try {
    const auto [host, port] = split_authority(trim(text));
    if (port != 0) servers_.emplace(parse_host(host), port.value_or(0));
  } catch (const UrlError&) {  // NOLINT(bugprone-empty-catch): no server has such an address.
  }
}

bool Endpoints::contains(const Url& url) const {
  return servers_.contains({url.host, url.port}) || servers_.contains({url.host, 0});
}

std::string parse_host(std::string_view text) {
  text = trim(text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::string host = ascii_lower(text);
  if (host.empty()) throw UrlError("the host is missing");
  const bool is_ipv6 = host.find(':') != std::string::npos;
  const auto allowed = [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '.' || c == '-' || c == '_' || c == ':';
  };

  if (host.size() > kMaxHostBytes || !std::ranges::all_of(host, allowed) ||
      (is_ipv6 && !urls::parse_ipv6_address(host))) {
    throw UrlError("the host must be a name or an IP address");
  }
  return host;
}

Url parse_url(std::string_view text) {
  const bool tls = equals_ignoring_case(trim(text).substr(0, 8), "https://");
  text = without_scheme(trim(text));
  if (text.find('@') != std::string_view::npos) throw UrlError("a URL cannot hold credentials; use api_key_env");
  const std::size_t slash = std::min(text.find('/'), text.size());
  std::string_view path = without_slashes(text.substr(slash));
  if (path.ends_with("/v1") || path.ends_with("/V1")) path = without_slashes(path.substr(0, path.size() - 3));
  if (path.ends_with("/completions") || path.ends_with("/v1/embeddings"))
    throw UrlError("give the server's base URL, without the route");
  if (path.size() > kMaxPathBytes ||
      std::ranges::any_of(path, [](unsigned char c) { return c <= ' ' || c >= 0x7F || c == '?' || c == '#'; })) {
    throw UrlError("the path must be plain ASCII of at most 1024 bytes, without spaces, a query or a fragment");
  }
  const auto [host, port] = split_authority(text.substr(0, slash));
  if (port == 0) throw UrlError("the port cannot be 0");
  if (is_number(host)) throw UrlError("the host is missing");
  return {parse_host(host), port.value_or(tls ? 443 : 80), std::string(path), tls};
}

Url parse_listen_address(std::string_view text) {
  if (equals_ignoring_case(trim(text).substr(0, 8), "https://"))
    throw UrlError("TLS is switched on by tls.cert_file, not by a scheme");
  text = without_slashes(without_scheme(trim(text)));
  const auto [host, port] = split_authority(is_number(text) ? "127.0.0.1:" + std::string(text) : std::string(text));
  if (!port) throw UrlError("the port is missing");
  return {parse_host(host), *port};
}

std::string percent_encoded(std::string_view text) { return urls::encode(text, urls::unreserved_chars); }

std::string percent_decoded(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find('%', 1));
    const urls::result<urls::pct_string_view> valid = urls::make_pct_string_view(piece);
    plain += valid ? valid->decode() : std::string(piece);
    text.remove_prefix(piece.size());
  }
  return plain;
}

// People type characters that a query may not have, and one such parameter must not cost the others.
std::optional<std::string> query_value(std::string_view query, std::string_view key) {
  std::optional<std::string> last;
  for (const std::string_view pair : split(query, '&')) {
    const std::size_t equals = std::min(pair.find('='), pair.size());
    if (pair.substr(0, equals) == key) last = percent_decoded(pair.substr(std::min(equals + 1, pair.size())));
  }
  return last;
}

}  // namespace kvroute
