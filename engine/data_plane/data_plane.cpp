#include "engine/data_plane/data_plane.hpp"

#include <openssl/crypto.h>

#include <charconv>

#include "engine/base/random_hex.hpp"
#include "engine/data_plane/forwarding.hpp"
#include "fingerprint/text.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxRequestIdBytes = 256;

constexpr std::size_t kMaxTenantBytes = 256;

std::optional<Endpoint> endpoint_at(std::string_view path, const Config& config) {
  if (path == "/v1/chat/completions") return Endpoint::chat;
  if (path == "/v1/completions") return Endpoint::completions;
  if (path == "/v1/responses") return Endpoint::responses;
  if (path == "/v1/messages") return Endpoint::messages;
  if (path == "/tokenize" || path == "/detokenize") return Endpoint::tokenizer;
  if (path == "/v1/embeddings" || path == "/v1/rerank" || path == "/v1/score" || path == "/generate" ||
      std::ranges::find(config.routes, path) != config.routes.end())
    return Endpoint::other;
  return std::nullopt;
}

bool is_among(std::string_view given, const std::vector<std::string>& keys) {
  return !given.empty() && std::ranges::any_of(keys, [&](const std::string& key) {
    return key.size() == given.size() && CRYPTO_memcmp(key.data(), given.data(), key.size()) == 0;
  });
}

std::optional<ApiError> read_headers(Request& request, const http::Headers& headers, const HeaderNames& names) {
  show_headers(request, headers, names.session);
  request.tenant = headers.find(names.tenant).value_or("");
  if (request.tenant.size() > kMaxTenantBytes)
    return ApiError{400, "invalid_header",
                    fmt::format("The header {} is over {} bytes.", names.tenant, kMaxTenantBytes)};
  std::string_view priority = headers.find(names.priority).value_or("");
  if (priority.starts_with('+')) priority.remove_prefix(1);
  const auto [end, error] = std::from_chars(priority.begin(), priority.end(), request.priority);
  if (priority.empty() || (error == std::errc() && end == priority.end())) return std::nullopt;
  return ApiError{400, "invalid_header",
                  fmt::format("The header {} must be a whole number; the lowest goes first.", names.priority)};
}

void log_access(const ClientCall& call, const Forwarding& forwarding) {
  const Request& request = call.scan.request;
  const Forwarding::Summary& summary = forwarding.summary();
  log::event(
      "request",
      fmt::format(R"("id":{},"client":{},"path":{},"status":{},"ms":{:.1f},"model":{},"tenant":{},)"
                  R"("pool":{},"worker":{},"attempts":{},"whole":{})",
                  json_string(call.request_id), json_string(call.exchange.peer), json_string(call.exchange.head.path()),
                  call.exchange.status() == 0 ? 499 : call.exchange.status(),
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

http::Response DataPlane::refusal(unsigned status, std::string_view message) const {
  const char* code = status == 400 ? "invalid_http" : (status == 503 ? "overloaded" : "too_large");
  ++services_.counters.responses.at(status);
  return ApiError{status, code, std::string(message)}.response();
}

bool DataPlane::is_for_guest(std::string_view path) const {
  return guest_ && (path.starts_with("/debug/") || path.starts_with("/admin/"));
}

std::optional<http::Response> DataPlane::screen(const http::Head& head) const {
  const std::shared_ptr<const Config> config = services_.config.get();
  if (!config->client_keys || head.path() == "/health" || is_for_guest(head.path()) ||
      is_among(http::bearer_token(head.headers), *config->client_keys) ||
      is_among(head.headers.find("x-api-key").value_or(""), *config->client_keys))
    return std::nullopt;
  ++services_.counters.responses[401];
  http::Response response =
      ApiError{401, "invalid_api_key", "Send a valid key as Authorization: Bearer KEY."}.response();
  http::add_header(response.headers, "WWW-Authenticate", "Bearer");
  return response;
}

io::Task<> DataPlane::handle(http::Exchange& exchange) {
  std::shared_ptr<const Config> config = services_.config.get();
  const std::optional<Endpoint> endpoint = endpoint_at(exchange.head.path(), *config);
  if (endpoint && exchange.head.method == "POST") return infer(exchange, *endpoint, std::move(config));
  if (is_for_guest(exchange.head.path())) return guest_(exchange);
  return exchange.reply(answer_locally(exchange.head, endpoint.has_value()));
}

// The parameter keeps the config for as long as the request lasts.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
io::Task<> DataPlane::infer(http::Exchange& exchange, Endpoint endpoint, std::shared_ptr<const Config> config) {
  const Time arrived = io::now();
  std::variant<Scan, ApiError> scanned = co_await scan(exchange, endpoint, *config);
  const auto* error = std::get_if<ApiError>(&scanned);
  ClientCall call{services_,
                  memory_,
                  *config,
                  clients_[exchange.thread],
                  exchange,
                  endpoint,
                  error == nullptr ? std::get<Scan>(std::move(scanned)) : Scan(),
                  request_id(exchange.head),
                  error == nullptr ? ++services_.counters.requests : 0,
                  arrived};
  Forwarding forwarding(call);
  const io::Task<> answering = error == nullptr ? forwarding.run() : forwarding.refuse(error->response());
  co_await answering;
  ++services_.counters.responses[std::min<std::size_t>(exchange.status(), services_.counters.responses.size() - 1)];
  if (config->log.access) log_access(call, forwarding);
}

io::Task<std::variant<Scan, ApiError>> DataPlane::scan(http::Exchange& exchange, Endpoint endpoint,
                                                       const Config& config) {
  if (!equals_ignoring_case(exchange.head.headers.find("content-encoding").value_or("identity"), "identity")) {
    co_return ApiError{415, "compressed_body", "The router must read the body; send it uncompressed."};
  }
  std::string& body = exchange.body;
  body.erase(0, body.size() - without_bom(body).size());
  std::variant<Scan, ApiError> scanned;
  const std::function<void()> work = [&] { scanned = scan_body(body, endpoint, config.block_bytes); };
  co_await services_.pool.run_if_large(body.size(), exchange.loop, work);
  if (auto* good = std::get_if<Scan>(&scanned)) {
    if (std::optional<ApiError> error = read_headers(good->request, exchange.head.headers, config.headers))
      scanned = *std::move(error);
  }
  co_return scanned;
}

http::Response DataPlane::answer_locally(const http::Head& head, bool is_inference) {
  const std::string_view path = head.path();
  const bool is_local = path == "/v1/models" || path == "/health";
  if (!is_local && !is_inference) {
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
