#include "engine/data_plane/data_plane.hpp"

#include "engine/base/random_hex.hpp"
#include "engine/data_plane/forwarding.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxRequestIdBytes = 256;

std::optional<Endpoint> endpoint_at(std::string_view path) {
  if (path == "/v1/chat/completions") return Endpoint::chat;
  if (path == "/v1/completions") return Endpoint::completions;
  return std::nullopt;
}

std::string request_id(const http::Head& head) {
  const std::string_view given = head.headers.find("x-request-id").value_or("");
  return given.empty() || given.size() > kMaxRequestIdBytes ? random_hex(32) : std::string(given);
}

}  // namespace

DataPlane::DataPlane(const DataServices& services, const std::vector<io::Loop*>& loops, Guest guest)
    : services_(services), guest_(std::move(guest)) {
  for (io::Loop* loop : loops) clients_.emplace_back(*loop, services.config.timeouts.connect);
}

http::Response DataPlane::refusal(unsigned status, std::string_view message) const {
  return ApiError{status, status == 400 ? "invalid_http" : "too_large", std::string(message)}.response();
}

io::Task<> DataPlane::handle(http::Exchange& exchange) {
  const std::optional<Endpoint> endpoint = endpoint_at(exchange.head.path());
  if (endpoint && exchange.head.method == "POST") return infer(exchange, *endpoint);
  if (guest_ && (exchange.head.path().starts_with("/debug/") || exchange.head.path().starts_with("/admin/")))
    return guest_(exchange);
  return exchange.reply(answer_locally(exchange.head));
}

io::Task<> DataPlane::infer(http::Exchange& exchange, Endpoint endpoint) {
  std::variant<Scan, ApiError> scanned = co_await scan(exchange, endpoint);
  if (const auto* error = std::get_if<ApiError>(&scanned)) {
    http::Response response = error->response();
    http::add_header(response.headers, "x-request-id", request_id(exchange.head));
    co_await exchange.reply(std::move(response));
    co_return;
  }
  ClientCall call{services_,
                  clients_[exchange.thread],
                  exchange,
                  endpoint,
                  std::get<Scan>(std::move(scanned)),
                  request_id(exchange.head),
                  ++services_.counters.requests};
  Forwarding forwarding(call);
  co_await forwarding.run();
}

io::Task<std::variant<Scan, ApiError>> DataPlane::scan(http::Exchange& exchange, Endpoint endpoint) {
  if (!equals_ignoring_case(exchange.head.headers.find("content-encoding").value_or("identity"), "identity")) {
    co_return ApiError{415, "compressed_body", "The router must read the body; send it uncompressed."};
  }
  std::string& body = exchange.body;
  body.erase(0, body.size() - without_bom(body).size());
  std::variant<Scan, ApiError> scanned;
  const std::function<void()> work = [&] { scanned = scan_body(body, endpoint, services_.config.block_bytes); };
  co_await services_.pool.run_if_large(body.size(), exchange.loop, work);
  co_return scanned;
}

http::Response DataPlane::answer_locally(const http::Head& head) {
  const std::string_view path = head.path();
  const bool is_local = path == "/v1/models" || path == "/health";
  if (!is_local && !endpoint_at(path)) {
    return ApiError{
        404, "unknown_route",
        fmt::format("There is no route {} here. Try POST /v1/chat/completions, POST /v1/completions or GET /v1/models.",
                    printable(path))}
        .response();
  }
  if (!is_local || (head.method != "GET" && head.method != "HEAD")) {
    const std::string_view allowed = is_local ? "GET" : "POST";
    http::Response response = ApiError{405, "wrong_method", fmt::format("{} takes {}.", path, allowed)}.response();
    http::add_header(response.headers, "Allow", allowed);
    return response;
  }
  if (path == "/v1/models") return models();
  if (services_.router.with([](Router& router, Time now) { return router.ready(now); }))
    return {200, R"({"ready":true})"};
  return error_for({Refusal::Reason::no_worker}, "").response();
}

http::Response DataPlane::models() {
  std::string cards;
  services_.router.with([&](const Router& router, Time now) {
    for (const Model* model : router.registry().models(now)) {
      cards.append(cards.empty() ? "" : ",");
      cards.append(model->card.empty() ? fmt::format(R"({{"id":{},"object":"model","created":0,"owned_by":"kvroute"}})",
                                                     json_string(model->id))
                                       : model->card);
    }
  });
  return {200, R"({"object":"list","data":[)" + cards + "]}"};
}

}  // namespace kvroute
