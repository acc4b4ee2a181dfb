#include "engine/data_plane/cors.hpp"

#include "base/text.hpp"
#include "engine/protocol/api_error.hpp"

namespace kvroute {
namespace {

bool is_allowed(const Config& config, std::string_view origin) {
  const std::string lower = ascii_lower(origin);
  return std::ranges::any_of(config.cors_origins, [&](const std::string& each) { return matches_glob(each, lower); });
}

}  // namespace

bool is_preflight(const Config& config, const http::Head& head) {
  return !config.cors_origins.empty() && head.method == "OPTIONS" && head.headers.find("origin") &&
         head.headers.find("access-control-request-method");
}

http::Response answer_preflight(const Config& config, const http::Head& head) {
  const std::string_view origin = head.headers.find("origin").value_or("");
  if (!is_allowed(config, origin)) {
    return ApiError{403, "origin_not_allowed", fmt::format("The origin {} is not in cors.origins.", printable(origin))}
        .response(Api::other);
  }
  http::Response response{204};
  http::add_header(response.headers, "Access-Control-Allow-Methods", "GET, HEAD, POST, PUT, PATCH, DELETE");
  // A * would not cover Authorization.
  if (const auto wanted = head.headers.find("access-control-request-headers"))
    http::add_header(response.headers, "Access-Control-Allow-Headers", *wanted);
  http::add_header(response.headers, "Access-Control-Max-Age", "600");
  return response;
}

std::string cors_headers(const Config& config, const http::Head& head) {
  std::string lines;
  if (config.cors_origins.empty()) return lines;
  http::add_header(lines, "Vary", "Origin");
  const std::string_view origin = head.headers.find("origin").value_or("");
  if (!is_allowed(config, origin)) return lines;
  http::add_header(lines, "Access-Control-Allow-Origin", origin);
  http::add_header(lines, "Access-Control-Expose-Headers", "*");
  return lines;
}

}  // namespace kvroute
