#include "engine/pipeline/phases.hpp"

#include <charconv>

#include "base/text.hpp"
#include "engine/protocol/content_encoding.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxTenantBytes = 256;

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

// OpenAI's and Anthropic's libraries say for how long they will wait.
Duration deadline_of(const Request& request, const http::Headers& headers, const Timeouts& timeouts) {
  const Duration own = request.streamed ? timeouts.first_byte : timeouts.reply;
  const std::string_view stated =
      headers.find("x-stainless-timeout").value_or(headers.find("x-stainless-read-timeout").value_or(""));
  const double stated_s = parse_number(stated).value_or(0);
  return stated_s > 0 && stated_s < to_seconds(own) ? from_seconds(stated_s) : own;
}

ApiError out_of_room() {
  return {503, "overloaded", "The router holds as many bytes as limits.max_buffered_bytes allows."};
}

// Workers get the plain body, since vLLM reads no other.
std::optional<ApiError> decompress_body(http::Exchange& exchange, std::string_view encoding, const Limits& limits) {
  const auto check_size = [&](std::size_t bytes) -> std::optional<ApiError> {
    if (bytes > limits.max_body_bytes) {
      return ApiError{413, "too_large",
                      fmt::format("Decompressed, the body is over the limit of {} bytes.", limits.max_body_bytes)};
    }
    if (exchange.allowance.grow_to(exchange.body.size() + bytes)) return std::nullopt;
    return out_of_room();
  };
  std::variant<std::string, ApiError> plain = decompress(exchange.body, encoding, check_size);
  if (auto* error = std::get_if<ApiError>(&plain)) {
    exchange.allowance.release();
    return std::move(*error);
  }
  exchange.body = std::get<std::string>(std::move(plain));
  return std::nullopt;
}

// Empty unless the body is compressed.
std::string_view encoding_of(const http::Exchange& exchange) {
  const std::string_view encoding = exchange.head.headers.find("content-encoding").value_or("");
  return !exchange.body.empty() && is_compressed(encoding) ? encoding : "";
}

std::optional<ApiError> read_request(Session& session) {
  const Config& config = session.config;
  const http::Headers& headers = session.exchange.head.headers;
  std::string& body = session.exchange.body;
  if (const std::string_view encoding = encoding_of(session.exchange); !encoding.empty()) {
    if (std::optional<ApiError> error = decompress_body(session.exchange, encoding, config.limits)) return error;
  }
  if (const std::string_view rest = without_bom(body); rest.size() != body.size() && trim(rest).starts_with('{'))
    body.erase(0, body.size() - rest.size());

  http::Allowance for_parser = session.exchange.allowance.another();
  const auto reserve = [&session, &for_parser](std::size_t bytes) -> std::optional<ApiError> {
    if (session.exchange.body.size() + bytes > session.config.limits.max_buffered_bytes)
      return ApiError{413, "too_large",
                      "The body has so many values that parsing it would take more than limits.max_buffered_bytes."};
    return for_parser.grow_to(bytes) ? std::nullopt : std::optional(out_of_room());
  };
  const ScanContext context{config.block_bytes,
                            session.services.dispatcher.cache_keys(),
                            &session.services.histories,
                            headers.find("content-type").value_or(""),
                            reserve,
                            config.resume.enabled};
  std::variant<Scan, ApiError> scanned = scan_body(body, session.route, context);
  if (auto* error = std::get_if<ApiError>(&scanned)) return std::move(*error);
  std::optional<ApiError> error = read_headers(std::get<Scan>(scanned).request, headers, config.headers);
  if (error) return error;
  session.scan = std::get<Scan>(std::move(scanned));
  session.scan.request.deadline = deadline_of(session.scan.request, headers, config.timeouts);
  return std::nullopt;
}

}  // namespace

io::Task<bool> parse(Session& session, ReplySink& sink) {
  const http::Exchange& exchange = session.exchange;
  const std::function<void()> work = [&session, &sink] {
    const std::optional<ApiError> error = read_request(session);
    if (error) return sink.keep_fallback(*error);
    session.serial = ++session.services.counters.requests;
  };
  // The size of a compressed body says little of how long it takes.
  const std::size_t bytes = encoding_of(exchange).empty() ? exchange.body.size() : SIZE_MAX;
  co_await session.services.pool.run_if_large(bytes, exchange.loop, work);
  co_return session.is_parsed();
}

}  // namespace kvroute
