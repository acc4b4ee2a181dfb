#include "engine/picker/picker.hpp"

#include "base/text.hpp"

namespace kvroute::picker {
namespace {

using io::Fault;
using Limit = http::Service::Limit;

constexpr std::string_view kProcessor = "envoy.service.ext_proc.v3.ExternalProcessor";
constexpr std::size_t kMaxHealthCheckBytes = 4096;

}  // namespace

Picker::Picker(const Config& config, http::Service& handler, std::atomic<std::size_t>& buffered_bytes)
    : allow_from_(config.picker->allow_from),
      handler_(handler),
      settings_{buffered_bytes, config.limits.max_buffered_bytes, config.timeouts.request, config.timeouts.send} {}

bool Picker::allows(std::string_view address) const { return is_allowed(allow_from_, address); }

io::Task<> Picker::handle(grpc::Stream& stream, Caller caller) {
  if (stream.method == "/envoy.service.ext_proc.v3.ExternalProcessor/Process") {
    co_await process(stream, caller);
  } else if (stream.method == "/grpc.health.v1.Health/Check") {
    co_await check_health(stream);
  } else {
    stream.status = grpc::Status::unimplemented;
  }
}

// Every fault gets an immediate response and not a gRPC status, on which a gateway that fails open would send the
// request on unchecked.
io::Task<> Picker::process(grpc::Stream& stream, Caller caller) {
  Inflow request(stream, Side::request, handler_.max_body_bytes());
  request.expire_at(io::now() + settings_.request);
  co_await request.read_head();
  GatewayExchange exchange(stream, request, caller, settings_);
  exchange.standing_headers = handler_.standing_headers(exchange.head);
  if (std::optional<http::Response> refusal = co_await read_or_refuse(request, exchange, caller)) {
    exchange.drop_body();
    co_await exchange.reply(*std::move(refusal));
  } else if (request.done()) {
    co_await handler_.handle(exchange);
  }
  co_await exchange.finish();
}

io::Task<std::optional<http::Response>> Picker::read_or_refuse(Inflow& request, http::Exchange& exchange,
                                                               Caller caller) {
  const http::Head& head = request.head();
  Fault fault = request.fault();
  if (fault == Fault::too_large) co_return handler_.over_limit(head.path(), Limit::head);
  if (fault == Fault::none) {
    if (caller.is_over_limit) co_return handler_.over_limit(head.path(), Limit::connections);
    if (request.has_other_mode()) {
      co_return handler_.refusal(head.path(), 500,
                                 "The gateway must set request_body_mode and response_body_mode to "
                                 "FULL_DUPLEX_STREAMED, and not observability_mode, to use this endpoint picker.");
    }
    if (std::optional<http::Response> refusal = handler_.screen(head, caller.address)) co_return refusal;
    exchange.body = http::take_spare(head.content_length.value_or(0));
    fault = co_await request.read_all(exchange.body, handler_.max_body_bytes(), &exchange.allowance);
  }
  if (fault == Fault::too_large) co_return handler_.over_limit(head.path(), Limit::body);
  if (fault == Fault::no_room) co_return handler_.over_limit(head.path(), Limit::buffered_bytes);
  if (fault == Fault::timeout)
    co_return handler_.refusal(head.path(), 408, "The request has not come whole within timeouts.request_s.");
  if (fault == Fault::malformed)
    co_return handler_.refusal(head.path(), 400, "The gateway's message is malformed, compressed or out of turn.");
  co_return std::nullopt;
}

// It is ready without workers too: the client is better off with our 503, or a wait for its model, than with a gateway
// that has no picker.
io::Task<> Picker::check_health(grpc::Stream& stream) const {
  const Time deadline = io::now() + settings_.request;
  std::optional<std::string_view> message = stream.take();
  while (!message && !stream.ended.requested() && stream.unread_bytes() < kMaxHealthCheckBytes) {
    const bool has_more = co_await stream.wait_for_more(deadline);
    if (!has_more) break;
    message = stream.take();
  }
  const std::optional<std::string_view> service = message ? read_health_check(*message) : std::nullopt;
  if (!service) {
    stream.status = grpc::Status::invalid_argument;
  } else if (http::is_one_of(*service, {"", "liveness", "readiness", "inference-extension", kProcessor})) {
    const bool is_serving = service == "liveness" || !is_stopping_;
    stream.write([is_serving](std::string& out) { write_health(out, is_serving); });
  } else {
    stream.status = grpc::Status::not_found;
  }
}

}  // namespace kvroute::picker
