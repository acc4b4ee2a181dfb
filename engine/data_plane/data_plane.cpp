#include "engine/data_plane/data_plane.hpp"

#include "base/text.hpp"
#include "engine/data_plane/cors.hpp"
#include "engine/data_plane/model_routes.hpp"
#include "engine/pipeline/phases.hpp"
#include "engine/pipeline/summary.hpp"

namespace kvroute {
namespace {

// Of a request whose route has not been looked up, for the shape of an error.
Api api_at(std::string_view path) { return find_route("POST", path, {}).api; }

http::Response wrong_method(std::string_view path, Api api, std::string_view allowed) {
  http::Response response =
      ApiError{405, "wrong_method", fmt::format("{} takes {}.", printable(path), allowed)}.response(api);
  http::add_header(response.headers, "Allow", allowed);
  return response;
}

}  // namespace

DataPlane::DataPlane(Services& services, const std::vector<io::Loop*>& loops, io::Tls& upstream_tls,
                     http::Service* debug_handler)
    : services_(services), debug_handler_(debug_handler) {
  for (io::Loop* loop : loops) clients_.emplace_back(*loop, services.config.get()->timeouts.connect, &upstream_tls);
}

http::Response DataPlane::refusal(std::string_view path, unsigned status, std::string_view message) const {
  const char* code = status == 413 || status == 431 ? "too_large" : (status == 503 ? "overloaded" : "invalid_http");
  const ApiError error{status, code, std::string(message)};
  note_turned_away(services_, path, "", error);
  return error.response(api_at(path));
}

bool DataPlane::is_debug_route(const Config& config, const http::Head& head) const {
  return debug_handler_ != nullptr && (head.path().starts_with("/debug/") || head.path().starts_with("/admin/")) &&
         !resolve(config, head).goes_to_worker();
}

std::string DataPlane::standing_headers(const http::Head& head) const {
  if (!head.headers.find("origin")) return {};
  const std::shared_ptr<const Config> config = services_.config.get();
  return is_debug_route(*config, head) ? "" : cors_headers(*config, head);
}

std::optional<http::Response> DataPlane::screen(const http::Head& head, std::string_view client) const {
  const std::shared_ptr<const Config> config = services_.config.get();
  if (is_debug_route(*config, head)) return debug_handler_->screen(head, client);
  if (!config->tenants.requires_keys() || authenticate(*config, head) || head.path() == "/health" ||
      (is_preflight(*config, head) && !head.headers.find("transfer-encoding") && head.content_length.value_or(0) == 0))
    return std::nullopt;
  return refuse_key(*config, head, client);
}

http::Response DataPlane::refuse_key(const Config& config, const http::Head& head, std::string_view client) const {
  const std::optional<Principal> expired = holder_of_key(config, head);
  const ApiError error = expired ? ApiError{401, "expired_api_key", "This key has expired. Ask for a new one."}
                                 : ApiError{401, "invalid_api_key", "Send a valid key as Authorization: Bearer KEY."};
  note_turned_away(services_, head.path(), client, error, expired.value_or(Principal()));
  http::Response response = error.response(api_at(head.path()));
  http::add_header(response.headers, "WWW-Authenticate", "Bearer");
  return response;
}

io::Task<> DataPlane::handle(http::Exchange& exchange) {
  std::shared_ptr<const Config> config = services_.config.get();
  if (is_debug_route(*config, exchange.head)) return debug_handler_->handle(exchange);
  if (is_preflight(*config, exchange.head)) return exchange.reply(answer_preflight(*config, exchange.head));
  Route route = resolve(*config, exchange.head);
  // Again, since a reload may have revoked the key while the body was read.
  const std::optional<Principal> who =
      route.kind == Route::Kind::health ? config->tenants.by_name("") : authenticate(*config, exchange.head);
  if (!who) return exchange.reply(refuse_key(*config, exchange.head, exchange.client));
  if (!route.goes_to_worker()) return answer_locally(exchange, std::move(route), *who, std::move(config));
  return run_pipeline(services_, std::move(config), std::move(route), *who, clients_[exchange.thread], exchange);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the coroutine keeps both.
io::Task<> DataPlane::answer_locally(http::Exchange& exchange, Route route, Principal who,
                                     std::shared_ptr<const Config> config) {
  using enum Route::Kind;
  const std::string_view path = exchange.head.path();
  http::Response response{200, R"({"ready":true})"};
  if (route.kind == models) {
    response = co_await list_models(services_.dispatcher, clients_[exchange.thread], *config, who,
                                    exchange.head.headers, route.id);
  } else if (route.kind == needs_post &&
             equals_ignoring_case(exchange.head.headers.find("upgrade").value_or(""), "websocket")) {
    // On this status, and no other, Codex goes over to HTTP at once.
    response =
        ApiError{426, "no_websocket", "The router has no WebSocket. Send the request with POST."}.response(route.api);
  } else if (route.kind == needs_get || route.kind == needs_post) {
    response = wrong_method(path, route.api, route.kind == needs_get ? "GET" : "POST");
  } else if (route.kind == unknown) {
    response = ApiError{404, "unknown_route",
                        fmt::format("The router does not pass {} to workers. Try POST /v1/chat/completions or GET "
                                    "/v1/models, or add it to the config's routes.",
                                    printable(path))}
                   .response(route.api);
  } else if (!services_.dispatcher.with([](Router& router, Time now) { return router.ready(now); })) {
    response = error_for({Refusal::Reason::no_worker}, "").response(route.api);
  }
  // Such as a client with a wrong base URL. Browsers, probes and scrapers ask for all sorts of other things.
  if (response.status >= 400 &&
      (exchange.head.method == "POST" || (route.kind == unknown && path.ends_with("/models"))))
    note_turned_away(services_, path, exchange.client,
                     {response.status, route.kind == unknown ? "unknown_route" : "wrong_method"}, who);
  co_await exchange.reply(std::move(response));
}

}  // namespace kvroute
