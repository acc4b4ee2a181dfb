#include "engine/http/exchange.hpp"

#include <fmt/format.h>

namespace kvroute::http {

io::Task<> Exchange::reply(Response response) {
  add_header(response.headers, "Content-Type", response.content_type);
  begin(response.status, reason_phrase(response.status), response.headers, response.body.size());
  co_await send(response.body, true);
}

io::Task<bool> Exchange::wait_for_client(io::Task<bool> writing) {
  constexpr std::chrono::milliseconds kNoticed(50);
  const Time began = io::now();
  is_sending_ = true;
  const bool is_written = co_await writing;
  is_sending_ = false;
  was_held_up_ = was_held_up_ || io::now() - began > kNoticed;
  co_return is_written;
}

Response Service::over_limit(std::string_view path, Limit limit) const {
  if (limit == Limit::head) return refusal(path, 431, "The headers are over 64 KiB, or more than 256.");
  if (limit == Limit::body)
    return refusal(path, 413, fmt::format("The body is over the limit of {} bytes.", max_body_bytes()));
  Response response =
      refusal(path, 503,
              limit == Limit::connections ? "The router has as many connections as limits.max_connections allows."
                                          : "The router holds as many bytes as limits.max_buffered_bytes allows.");
  if (response.headers.find("Retry-After") == std::string::npos) add_header(response.headers, "Retry-After", "1");
  return response;
}

}  // namespace kvroute::http
