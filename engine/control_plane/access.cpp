#include "engine/control_plane/access.hpp"

#include "base/base64.hpp"

#include "base/text.hpp"
#include "engine/control_plane/control_plane.hpp"

namespace kvroute {
namespace {

// A page can point its own name at this address, so a name proves nothing unless the operator has listed it.
bool is_foreign_host(const ControlConfig& rules, const std::string& host) {
  try {
    const std::string name = parse_url(host).host;
    return name != "localhost" && !Network::parse(name) &&
           std::ranges::none_of(rules.hosts, [&](const std::string& own) { return equals_ignoring_case(own, name); });
  } catch (const UrlError&) {
    return true;
  }
}

// Any page that an operator has open can make their browser post to this port.
bool from_foreign_page(const ControlConfig& rules, const http::Head& head, const std::string& host) {
  const std::optional<std::string_view> origin = head.headers.find("origin");
  if (!origin) return false;
  return !http::is_one_of(*origin, {"http://" + host, "https://" + host}) ||
         (!rules.token && is_foreign_host(rules, host));
}

// For tools that can send only a user and a password.
std::string basic_password(const http::Headers& headers) {
  const std::string_view header = headers.find("authorization").value_or("");
  if (!equals_ignoring_case(header.substr(0, 6), "basic ")) return "";
  const std::string plain = from_base64(trim(header.substr(6)));
  return plain.substr(plain.find(':') + 1);
}

bool has_token(const http::Head& head, const std::string& token) {
  std::string given(http::bearer_token(head.headers));
  if (given.empty()) given = basic_password(head.headers);
  return matches_secret(given, token);
}

}  // namespace

std::optional<http::Response> check_access(const ControlConfig& rules, const http::Head& head,
                                           std::string_view client) {
  const std::string host = ascii_lower(head.headers.find("host").value_or(""));
  if (from_foreign_page(rules, head, host)) return detail_response(403, "requests from another web origin are refused");
  if (is_loopback_host(rules.listen.host) && is_loopback_host(client) && !host.empty() && is_foreign_host(rules, host))
    return detail_response(403, "this port is on loopback; call it localhost, or add the name to control.hosts");
  if (head.path() == "/healthz" || head.path() == "/readyz" || head.path() == "/metrics") return std::nullopt;
  if (!is_allowed(rules.allow_from, client))
    return detail_response(403, fmt::format("{} is not in control.allow_from", client));
  // Only the data port can bring such a caller, and it must not open what the control port keeps to this machine.
  if (!rules.token && rules.allow_from.empty() && !is_loopback_host(client)) {
    return detail_response(403, "set control.token_env or control.allow_from to call this from another host");
  }
  // The dashboard's own files say nothing of the fleet, and are what asks for the token.
  const bool is_file =
      head.path().starts_with("/dashboard/") && (head.path().ends_with(".js") || head.path().ends_with(".css"));
  if (rules.token && !is_file && !has_token(head, *rules.token)) {
    http::Response response = detail_response(401, "send the control token as Authorization: Bearer TOKEN");
    http::add_header(response.headers, "WWW-Authenticate", "Bearer");
    return response;
  }
  return std::nullopt;
}

}  // namespace kvroute
