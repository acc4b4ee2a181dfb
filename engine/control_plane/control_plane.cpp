#include "engine/control_plane/control_plane.hpp"

#include "engine/control_plane/access.hpp"

namespace kvroute {

http::Response json_response(const Json& body, unsigned status) { return {status, to_text(body)}; }

http::Response detail_response(unsigned status, std::string_view message) {
  return {status, R"({"detail":)" + json_string(message) + "}"};
}

void ControlPlane::add(std::string_view method, std::string_view path, Handler handler) {
  routes_.push_back({method, std::string(path), std::move(handler)});
}

io::Task<> ControlPlane::handle(http::Exchange& exchange) {
  http::Response response;
  try {
    response = co_await dispatch(exchange);
  } catch (Answer& answer) {
    response = std::move(answer.response);
  }
  co_await exchange.reply(std::move(response));
}

io::Task<http::Response> ControlPlane::dispatch(http::Exchange& exchange) {
  const http::Head& head = exchange.head;
  if (std::optional<http::Response> refused = check_access(rules_, head, exchange.peer)) co_return *std::move(refused);
  const std::string_view method = head.method == "HEAD" ? std::string_view("GET") : head.method;
  std::string allowed;
  for (const Route& route : routes_) {
    if (route.path != head.path()) continue;
    if (route.method == method) co_return route.handler(exchange);
    allowed.append(allowed.empty() ? "" : ", ").append(route.method);
  }
  if (allowed.empty()) co_return detail_response(404, "Not Found");
  http::Response response = detail_response(405, "Method Not Allowed");
  http::add_header(response.headers, "Allow", allowed);
  co_return response;
}

}  // namespace kvroute
