#include "engine/pipeline/phases.hpp"

#include <charconv>

#include "base/text.hpp"
#include "engine/pipeline/context_fit.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/protocol/content_encoding.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxTenantBytes = 256;

// A strategy that reads the tenant or the priority from their headers must not be misled either.
void hide_claims(Request& request, const Transaction& txn) {
  request.header = [&txn, shown = std::move(request.header)](std::string_view name) {
    const HeaderNames& names = txn.config.headers;
    if (equals_ignoring_case(name, names.tenant)) return std::optional(txn.who.name);
    return equals_ignoring_case(name, names.priority) ? std::nullopt : shown(name);
  };
}

std::optional<ApiError> read_headers(Request& request, const Transaction& txn) {
  const http::Headers& headers = txn.exchange.head.headers;
  const HeaderNames& names = txn.config.headers;
  const bool do_keys_decide = txn.config.tenants.do_keys_decide();
  show_headers(request, headers, names.session);
  if (do_keys_decide) hide_claims(request, txn);
  request.tenant = txn.who.name;
  request.required_labels = txn.who.policy->labels();
  if (const http::Gateway* gateway = txn.exchange.gateway) {
    request.subset = gateway->subset();
    request.may_be_split = false;
  }
  if (!txn.who.is_listed && request.tenant.size() > kMaxTenantBytes)
    return ApiError{400, "invalid_header",
                    fmt::format("The header {} is over {} bytes.", names.tenant, kMaxTenantBytes)};
  std::string_view priority = headers.find(names.priority).value_or("");
  if (priority.starts_with('+')) priority.remove_prefix(1);
  const std::optional<std::int32_t> best = txn.who.policy->priority;
  request.priority = best.value_or(0);
  const auto [end, error] = std::from_chars(priority.begin(), priority.end(), request.priority);
  if (best || do_keys_decide) request.priority = std::max(request.priority, best.value_or(0));
  if (priority.empty() || (error == std::errc() && end == priority.end())) return std::nullopt;
  return ApiError{400, "invalid_header",
                  fmt::format("The header {} must be a whole number; the lowest goes first.", names.priority)};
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

std::variant<Scan, ApiError> scan_as(Transaction& txn, std::function<std::string_view(std::string_view)> rename) {
  const Config& config = txn.config;
  http::Allowance for_parser = txn.exchange.allowance.another();
  const auto reserve = [&txn, &for_parser](std::size_t bytes) -> std::optional<ApiError> {
    if (txn.exchange.body.size() + bytes > txn.config.limits.max_buffered_bytes)
      return ApiError{413, "too_large",
                      "The body has so many values that parsing it would take more than limits.max_buffered_bytes."};
    return for_parser.grow_to(bytes) ? std::nullopt : std::optional(out_of_room());
  };
  const ScanContext context{config.block_bytes,
                            txn.services.dispatcher.cache_keys(),
                            &txn.services.histories,
                            txn.exchange.head.headers.find("content-type").value_or(""),
                            reserve,
                            config.resume.scope != ResumeScope::none,
                            std::move(rename),
                            txn.who.salt_of_prompts(),
                            owner_of_ids(txn),
                            txn.exchange.head.query_value("model")};
  return scan_body(txn.exchange.body, txn.route, context);
}

std::optional<ApiError> read_request(Transaction& txn) {
  const Config& config = txn.config;
  std::string& body = txn.exchange.body;
  if (const std::string_view encoding = encoding_of(txn.exchange); !encoding.empty()) {
    if (std::optional<ApiError> error = decompress_body(txn.exchange, encoding, config.limits)) return error;
  }
  if (const std::string_view rest = without_bom(body); rest.size() != body.size() && trim(rest).starts_with('{'))
    body.erase(0, body.size() - rest.size());

  std::variant<Scan, ApiError> scanned = scan_as(txn, [&txn](std::string_view asked) {
    txn.rule = txn.config.models.find(asked);
    return txn.rule != nullptr ? txn.rule->first_reading(asked) : asked;
  });
  if (auto* error = std::get_if<ApiError>(&scanned)) return std::move(*error);
  std::optional<ApiError> error = read_headers(std::get<Scan>(scanned).request, txn);
  if (error) return error;
  txn.scan = std::get<Scan>(std::move(scanned));
  cap_reply(txn);
  return std::nullopt;
}

}  // namespace

io::Task<bool> parse(Transaction& txn, ReplySink& sink) {
  const http::Exchange& exchange = txn.exchange;
  const std::function<void()> work = [&txn, &sink] {
    const std::optional<ApiError> error = read_request(txn);
    if (error) return sink.keep_fallback(*error);
    txn.serial = ++txn.services.counters.requests;
  };
  // The size of a compressed body says little of how long it takes.
  const std::size_t bytes = encoding_of(exchange).empty() ? exchange.body.size() : SIZE_MAX;
  co_await txn.services.pool.run_if_large(bytes, exchange.loop, work);
  co_return txn.is_parsed();
}

io::Task<bool> parse_for(Transaction& txn, ReplySink& sink, const std::string& model) {
  std::variant<Scan, ApiError> scanned;
  const std::function<void()> work = [&] {
    scanned = scan_as(txn, [&model](std::string_view) -> std::string_view { return model; });
  };
  co_await txn.services.pool.run_if_large(txn.exchange.body.size(), txn.exchange.loop, work);
  Scan* scan = std::get_if<Scan>(&scanned);
  if (scan == nullptr) {
    sink.keep_fallback(std::get<ApiError>(scanned));
    co_return false;
  }
  Request& request = txn.scan.request;
  request.model = model;
  request.prompt = std::move(scan->request.prompt);
  request.may_guess_adapter = true;
  request.too_long_for = 0;
  txn.fit = {.cap = txn.fit.cap};
  txn.scan.ancestry = std::move(scan->ancestry);
  co_return true;
}

}  // namespace kvroute
