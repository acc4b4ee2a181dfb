#include "engine/data_plane/data_plane.hpp"

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "engine/data_plane/forwarding.hpp"
#include "engine/data_plane/model_routes.hpp"
#include "engine/data_plane/read_request.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxRequestIdBytes = 256;

// Of a request whose route has not been looked up, for the shape of an error.
Api api_at(std::string_view path) { return find_route("POST", path, {}).api; }

http::Response wrong_method(std::string_view path, Api api, std::string_view allowed) {
  http::Response response =
      ApiError{405, "wrong_method", fmt::format("{} takes {}.", printable(path), allowed)}.response(api);
  http::add_header(response.headers, "Allow", allowed);
  return response;
}

bool is_valid_key(std::string_view given, const std::vector<std::string>& keys) {
  return std::ranges::any_of(keys, [&](const std::string& key) { return matches_secret(given, key); });
}

void log_access(const ClientCall& call, const Forwarding& forwarding) {
  const Request& request = call.scan.request;
  const Forwarding::Summary& summary = forwarding.summary();
  log::event(
      "request",
      fmt::format(R"("id":{},"client":{},"path":{},"status":{},"ms":{:.1f},"model":{},"tenant":{},)"
                  R"("pool":{},"worker":{},"attempts":{},"whole":{})",
                  json_string(call.request_id), json_string(call.exchange.client),
                  json_string(call.exchange.head.path()), call.exchange.status() == 0 ? 499 : call.exchange.status(),
                  1000 * to_seconds(io::now() - call.arrived), json_string(printable(request.model)),
                  json_string(request.tenant), json_string(summary.pool),
                  json_string(summary.worker ? summary.worker->id : ""), summary.attempts, summary.whole));
}

std::string request_id(const http::Head& head) {
  const std::string_view given = head.headers.find("x-request-id").value_or("");
  return given.empty() || given.size() > kMaxRequestIdBytes ? random_hex(32) : std::string(given);
}

}  // namespace

DataPlane::DataPlane(const DataServices& services, const std::vector<io::Loop*>& loops, io::Tls& upstream_tls,
                     Guest guest)
    : services_(services), guest_(std::move(guest)) {
  for (io::Loop* loop : loops) clients_.emplace_back(*loop, services.config.get()->timeouts.connect, &upstream_tls);
}

http::Response DataPlane::refusal(std::string_view path, unsigned status, std::string_view message) const {
  const char* code = status == 400 ? "invalid_http" : (status == 503 ? "overloaded" : "too_large");
  ++services_.counters.responses.at(status);
  return ApiError{status, code, std::string(message)}.response(api_at(path));
}

bool DataPlane::is_for_guest(std::string_view path) const {
  return guest_ && (path.starts_with("/debug/") || path.starts_with("/admin/"));
}

std::optional<http::Response> DataPlane::screen(const http::Head& head, std::string_view /*client*/) const {
  const std::shared_ptr<const Config> config = services_.config.get();
  if (!config->client_keys || head.path() == "/health" || is_for_guest(head.path()) ||
      is_valid_key(http::bearer_token(head.headers), *config->client_keys) ||
      is_valid_key(head.headers.find("x-api-key").value_or(""), *config->client_keys))
    return std::nullopt;
  ++services_.counters.responses[401];
  http::Response response =
      ApiError{401, "invalid_api_key", "Send a valid key as Authorization: Bearer KEY."}.response(api_at(head.path()));
  http::add_header(response.headers, "WWW-Authenticate", "Bearer");
  return response;
}

io::Task<> DataPlane::handle(http::Exchange& exchange) {
  std::shared_ptr<const Config> config = services_.config.get();
  Route route = find_route(exchange.head.method, exchange.head.path(), config->routes);
  if (!route.goes_to_worker() && is_for_guest(exchange.head.path())) return guest_(exchange);
  if (route.goes_to_worker()) return forward(exchange, std::move(route), std::move(config));
  return answer_locally(exchange, std::move(route), std::move(config));
}

// The parameters keep the route and the config for as long as the request lasts.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
io::Task<> DataPlane::forward(http::Exchange& exchange, Route route, std::shared_ptr<const Config> config) {
  const Time arrived = io::now();
  std::variant<Scan, ApiError> scanned = co_await read_request(services_, *config, route, exchange);
  const auto* error = std::get_if<ApiError>(&scanned);
  ClientCall call{services_,
                  memory_,
                  *config,
                  clients_[exchange.thread],
                  exchange,
                  route,
                  error == nullptr ? std::get<Scan>(std::move(scanned)) : Scan(),
                  request_id(exchange.head),
                  error == nullptr ? ++services_.counters.requests : 0,
                  arrived};
  Forwarding forwarding(call);
  const io::Task<> answering = error == nullptr ? forwarding.run() : forwarding.refuse(error->response(route.api));
  co_await answering;
  ++services_.counters.responses[std::min<std::size_t>(exchange.status(), services_.counters.responses.size() - 1)];
  if (config->log.access) log_access(call, forwarding);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
io::Task<> DataPlane::answer_locally(http::Exchange& exchange, Route route, std::shared_ptr<const Config> config) {
  using enum Route::Kind;
  const std::string_view path = exchange.head.path();
  http::Response response{200, R"({"ready":true})"};
  if (route.kind == models) {
    response =
        co_await list_models(services_.router, clients_[exchange.thread], *config, exchange.head.headers, route.id);
  } else if (route.kind == needs_get || route.kind == needs_post) {
    response = wrong_method(path, route.api, route.kind == needs_get ? "GET" : "POST");
  } else if (route.kind == unknown) {
    response = ApiError{404, "unknown_route",
                        fmt::format("The router does not pass {} to workers. Try POST /v1/chat/completions or GET "
                                    "/v1/models, or add it to the config's routes.",
                                    printable(path))}
                   .response(route.api);
  } else if (!services_.router.with([](Router& router, Time now) { return router.ready(now); })) {
    response = error_for({Refusal::Reason::no_worker}, "").response(route.api);
  }
  co_await exchange.reply(std::move(response));
}

}  // namespace kvroute
