#include "engine/control_plane/access.hpp"

#include <openssl/crypto.h>

#include "engine/control_plane/control_plane.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {
namespace {

// Any page that an operator has open can make their browser post to this port.
bool from_foreign_page(const ControlConfig& rules, const http::Head& head) {
  const std::optional<std::string_view> origin = head.headers.find("origin");
  if (!origin) return false;
  const std::string host = ascii_lower(head.headers.find("host").value_or(""));
  if (!http::is_one_of(*origin, {"http://" + host, "https://" + host})) return true;
  if (rules.token) return false;
  // A page can point its own name at this address, so a name proves nothing.
  try {
    const std::string name = parse_url(host).host;
    return name != "localhost" && !Network::parse(name);
  } catch (const UrlError&) {
    return true;
  }
}

bool has_token(const http::Head& head, const std::string& token) {
  const std::string_view header = head.headers.find("authorization").value_or("");
  if (!equals_ignoring_case(header.substr(0, 7), "bearer ")) return false;
  const std::string_view given = trim(header.substr(7));
  return !token.empty() && given.size() == token.size() && CRYPTO_memcmp(given.data(), token.data(), token.size()) == 0;
}

}  // namespace

std::optional<http::Response> check_access(const ControlConfig& rules, const http::Head& head, std::string_view peer) {
  if (from_foreign_page(rules, head)) return detail_response(403, "requests from another web origin are refused");
  if (head.path() == "/healthz" || head.path() == "/readyz") return std::nullopt;
  if (!rules.allow_from.empty() &&
      std::ranges::none_of(rules.allow_from, [&](const Network& n) { return n.contains(peer); })) {
    return detail_response(403, fmt::format("{} is not in control.allow_from", peer));
  }
  // Only the data port can bring such a caller, and it must not open what the control port keeps to this machine.
  if (!rules.token && rules.allow_from.empty() && !is_loopback_host(peer)) {
    return detail_response(403, "set control.token_env or control.allow_from to call this from another host");
  }
  if (rules.token && !has_token(head, *rules.token)) {
    http::Response response = detail_response(401, "send the control token as Authorization: Bearer TOKEN");
    http::add_header(response.headers, "WWW-Authenticate", "Bearer");
    return response;
  }
  return std::nullopt;
}

}  // namespace kvroute
