#include "engine/pipeline/phases.hpp"

#include <charconv>

#include "base/text.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/protocol/content_encoding.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxTenantBytes = 256;

// A strategy that reads the tenant or the priority from their headers must not be misled either.
void hide_claims(Request& request, const Session& session) {
  request.header = [&session, shown = std::move(request.header)](std::string_view name) {
    const HeaderNames& names = session.config.headers;
    if (equals_ignoring_case(name, names.tenant)) return std::optional(session.who.name);
    return equals_ignoring_case(name, names.priority) ? std::nullopt : shown(name);
  };
}

std::optional<ApiError> read_headers(Request& request, const Session& session) {
  const http::Headers& headers = session.exchange.head.headers;
  const HeaderNames& names = session.config.headers;
  const bool do_keys_decide = session.config.tenants.do_keys_decide();
  show_headers(request, headers, names.session);
  if (do_keys_decide) hide_claims(request, session);
  request.tenant = session.who.name;
  request.required_labels = session.who.policy->labels();
  if (!session.who.is_listed && request.tenant.size() > kMaxTenantBytes)
    return ApiError{400, "invalid_header",
                    fmt::format("The header {} is over {} bytes.", names.tenant, kMaxTenantBytes)};
  std::string_view priority = headers.find(names.priority).value_or("");
  if (priority.starts_with('+')) priority.remove_prefix(1);
  const std::optional<std::int32_t> best = session.who.policy->priority;
  request.priority = best.value_or(0);
  const auto [end, error] = std::from_chars(priority.begin(), priority.end(), request.priority);
  if (best || do_keys_decide) request.priority = std::max(request.priority, best.value_or(0));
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

std::variant<Scan, ApiError> scan_as(Session& session, std::function<std::string_view(std::string_view)> rename) {
  const Config& config = session.config;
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
                            session.exchange.head.headers.find("content-type").value_or(""),
                            reserve,
                            config.resume.enabled,
                            std::move(rename),
                            session.who.salt_of_prompts(),
                            owner_of_ids(session)};
  return scan_body(session.exchange.body, session.route, context);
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

  std::variant<Scan, ApiError> scanned = scan_as(session, [&session](std::string_view asked) {
    session.rule = session.config.models.find(asked);
    return session.rule != nullptr ? session.rule->first_reading(asked) : asked;
  });
  if (auto* error = std::get_if<ApiError>(&scanned)) return std::move(*error);
  std::optional<ApiError> error = read_headers(std::get<Scan>(scanned).request, session);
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

io::Task<bool> parse_for(Session& session, ReplySink& sink, const std::string& model) {
  std::variant<Scan, ApiError> scanned;
  const std::function<void()> work = [&] {
    scanned = scan_as(session, [&model](std::string_view) -> std::string_view { return model; });
  };
  co_await session.services.pool.run_if_large(session.exchange.body.size(), session.exchange.loop, work);
  Scan* scan = std::get_if<Scan>(&scanned);
  if (scan == nullptr) {
    sink.keep_fallback(std::get<ApiError>(scanned));
    co_return false;
  }
  Request& request = session.scan.request;
  request.model = model;
  request.prompt = std::move(scan->request.prompt);
  request.may_guess_adapter = true;
  request.too_long_for = 0;
  session.scan.ancestry = std::move(scan->ancestry);
  co_return true;
}

}  // namespace kvroute
