#include "engine/control_plane/control_plane.hpp"

#include "engine/control_plane/access.hpp"

namespace kvroute {

http::Response json_response(const Json& body, unsigned status) { return {status, to_text(body)}; }

http::Response detail_response(unsigned status, std::string_view message) {
  return {status, R"({"detail":)" + json_string(message) + "}"};
}

http::Response rejection_response(const Rejection& rejection) {
  using enum Rejection::Reason;
  return detail_response(rejection.reason == id_taken ? 409 : (rejection.reason == no_room ? 429 : 413),
                         rejection.message);
}

std::optional<http::Response> ControlPlane::screen(const http::Head& head, std::string_view client) const {
  std::optional<http::Response> refusal = check_access(rules_, head, client);
  if (!refusal || refusal->status != 401 || head.path() != "/") return refusal;
  return http::Response{401, sign_in_page_.body, sign_in_page_.headers + refusal->headers, sign_in_page_.content_type};
}

io::Task<> ControlPlane::handle(http::Exchange& exchange) {
  const auto stream = streams_.find(exchange.head.path());
  if (stream != streams_.end() && exchange.head.method == "GET") co_return co_await stream->second(exchange);
  http::Response response;
  const io::Task<> answering = &exchange.loop == &loop_
                                   ? answer_into(exchange, response)
                                   : io::run_on(loop_, exchange.loop, answer_into(exchange, response));
  co_await answering;
  co_await exchange.reply(std::move(response));
}

io::Task<> ControlPlane::answer_into(const http::Exchange& exchange, http::Response& response) {
  response = co_await answer(exchange);
  if (exchange.head.method != "POST" && exchange.head.method != "DELETE") co_return;
  const std::string problem = co_await commit_();
  // Not to a node that registers, which would take it for a refusal and never ask again.
  if (!problem.empty() && response.status < 300 && exchange.head.path().starts_with("/v1/workers"))
    response =
        detail_response(507, "the order is in force, but is not saved yet, so a restart would lose it: " + problem);
}

io::Task<http::Response> ControlPlane::answer(const http::Exchange& exchange) {
  try {
    const Route& route = route_for(exchange);
    if (route.handler) co_return route.handler(exchange);
    co_return co_await route.waiting_handler(exchange);
  } catch (HttpError& thrown) {
    co_return std::move(thrown.response);
  } catch (const std::exception& error) {
    log::at(log::Level::error, "internal error at {}: {}", exchange.head.path(), error.what());
    co_return detail_response(500, "internal error");
  }
}

const ControlPlane::Route& ControlPlane::route_for(const http::Exchange& exchange) const {
  const http::Head& head = exchange.head;
  // Again, since a reload may have made this a route of ours after the data port had screened it as a worker's.
  if (std::optional<http::Response> refused = screen(head, exchange.client)) throw HttpError{*std::move(refused)};
  if (exchange.body.size() > kMaxBodyBytes) throw HttpError{detail_response(413, "the body is over 4 MiB")};
  const std::string_view method = head.method == "HEAD" ? std::string_view("GET") : head.method;
  const std::string_view path = head.path();
  std::string allowed;
  for (const Route& route : routes_) {
    const bool is_folder = route.path.size() > 1 && route.path.ends_with('/');
    if (is_folder ? !path.starts_with(route.path) : route.path != path) continue;
    if (route.method == method) return route;
    allowed.append(allowed.empty() ? "" : ", ").append(route.method);
  }
  if (allowed.empty()) throw HttpError{detail_response(404, "Not Found")};
  http::Response response = detail_response(405, "Method Not Allowed");
  http::add_header(response.headers, "Allow", allowed);
  throw HttpError{std::move(response)};
}

}  // namespace kvroute
