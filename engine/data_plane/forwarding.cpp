#include "engine/data_plane/forwarding.hpp"

#include "engine/data_plane/relay.hpp"
#include "engine/request/rewrite.hpp"

namespace kvroute {
namespace {

using io::Fault;

constexpr std::size_t kMaxAttempts = 3;

bool is_request_id(std::string_view name) { return http::is_one_of(name, {"x-request-id"}); }
bool is_request_id_or_credential(std::string_view name) { return is_request_id(name) || http::is_credential(name); }

ApiError missing_knowledge(const KnowledgeTexts& texts) {
  if (!texts.failure.empty()) return {502, "knowledge_unavailable", texts.failure + "."};
  return {404, "knowledge_not_found", fmt::format("{} of the knowledge ids were not found.", texts.missing()),
          "knowledge_ids"};
}

}  // namespace

Forwarding::Forwarding(const DataServices& services, http::Client& client, http::Exchange& exchange, Endpoint endpoint,
                       Scan scan, std::string request_id)
    : services_(services),
      client_(client),
      exchange_(exchange),
      endpoint_(endpoint),
      scan_(std::move(scan)),
      request_id_(std::move(request_id)) {
  show_headers(scan_.request, exchange.head.headers);
  http::add_header(response_headers_, "x-request-id", request_id_);
}

io::Task<std::optional<ApiError>> Forwarding::run() {
  Request& request = scan_.request;
  Attempt last;
  do {
    Routed routed = services_.router.with([&](Router& router, Time now) { return router.route(request, now); });
    if (const auto* refusal = std::get_if<Refusal>(&routed))
      co_return last.error.value_or(error_for(*refusal, request.model));
    auto& placement = std::get<Placement>(routed);
    last = co_await attempt(placement);
    if (last.worth_retrying) request.failed_workers.push_back(placement.handle);
  } while (last.worth_retrying && request.failed_workers.size() < kMaxAttempts);
  co_return last.error;
}

io::Task<Forwarding::Attempt> Forwarding::attempt(Placement& placement) {
  Lease lease(services_.router, placement.booking);
  const WorkerSpec& worker = *placement.worker;
  response_headers_.clear();
  http::add_header(response_headers_, "x-request-id", request_id_);
  http::add_header(response_headers_, "x-kvroute-worker", worker.id);

  std::optional<ApiError> problem = co_await prepare(placement);
  if (exchange_.cancel.requested()) co_return Attempt{};
  if (problem) {
    lease.finish(Outcome::refused);
    co_return Attempt{std::move(problem)};
  }

  const Timeouts& timeouts = services_.config.timeouts;
  const std::string target = std::string(exchange_.head.path()).append(exchange_.head.query());
  const std::string headers = upstream_headers(worker);
  const http::Call call{.url = &worker.url,
                        .target = target,
                        .headers = headers,
                        .body = new_body_ ? *new_body_ : exchange_.body,
                        .deadline = io::now() + (scan_.request.streamed ? timeouts.first_byte : timeouts.reply),
                        .cancel = &exchange_.cancel};
  http::Client::Reply reply = co_await client_.send(call);
  if (reply.fault() == Fault::cancelled) co_return Attempt{};
  if (reply.fault() != Fault::none) {
    lease.finish(Outcome::failed);
    co_return failed(placement, reply.fault());
  }

  // There is no second attempt from here on, and a stream may last for minutes.
  std::string().swap(exchange_.body);
  new_body_.reset();
  Relay relay{exchange_, reply, lease, worker, response_headers_, scan_.request.streamed, timeouts.idle};
  co_await relay.run();
  co_return Attempt{};
}

io::Task<std::optional<ApiError>> Forwarding::prepare(Placement& placement) {
  if (scan_.router_members.empty()) co_return std::nullopt;
  const Request& request = scan_.request;
  if (!request.knowledge.empty() && !scan_.prompt_is_text) {
    co_return ApiError{400, "invalid_prompt",
                       "Knowledge goes in front of text: send 'messages' to the chat route, or a text 'prompt' to the "
                       "completions route.",
                       "knowledge_ids"};
  }
  KnowledgeTexts texts;
  if (!request.knowledge.empty())
    texts = co_await services_.texts.fetch(client_, request, placement.knowledge, exchange_.cancel);

  std::optional<ApiError> problem;
  const std::size_t max_bytes = 2 * services_.config.max_body_bytes;
  const std::function<void()> rewrite = [&] {
    new_body_ = texts.bytes() > max_bytes ? std::nullopt
                                          : rewrite_body(exchange_.body, scan_, endpoint_, texts.context(), max_bytes);
    if (!new_body_)
      problem = {413, "too_large", fmt::format("With its knowledge the body is over {} bytes.", max_bytes),
                 "knowledge_ids"};
  };
  if (texts.missing() != 0 && services_.config.knowledge.missing_is_error) problem = missing_knowledge(texts);
  if (!problem) co_await services_.pool.run_if_large(exchange_.body.size() + texts.bytes(), exchange_.loop, rewrite);

  bool loaded = false;
  if (!problem && placement.load_kv && texts.reuses())
    loaded = co_await services_.kv.load(client_, request, placement, exchange_.cancel);
  if (texts.plan.kdn) {
    http::add_header(response_headers_, "x-kvroute-kdn", texts.plan.kdn->id);
    http::add_header(response_headers_, "x-kvroute-reuse", loaded ? "kv" : "text");
  }
  if (texts.missing() != 0) http::add_header(response_headers_, "x-kvroute-missing", std::to_string(texts.missing()));
  co_return problem;
}

std::string Forwarding::upstream_headers(const WorkerSpec& worker) const {
  const bool gets_clients_key = worker.api_key.empty() && worker.kind == WorkerKind::configured;
  std::string lines;
  exchange_.head.headers.forward(lines, gets_clients_key ? is_request_id : is_request_id_or_credential);
  http::add_header(lines, "x-request-id", request_id_);
  if (!worker.api_key.empty()) http::add_header(lines, "Authorization", "Bearer " + worker.api_key);
  return lines;
}

Forwarding::Attempt Forwarding::failed(const Placement& placement, Fault fault) {
  const WorkerSpec& spec = *placement.worker;
  // An unreachable worker was sent nothing, so another can take the request. It is passed over until it shows life.
  const bool unreachable = fault == Fault::unreachable;
  bool news = true;
  if (unreachable)
    services_.router.update(placement.handle, [&](Worker& worker) { news = std::exchange(worker.healthy, false); });
  if (news) log::warn("worker {} at {} {}", spec.id, spec.url.text(), io::describe(fault));
  const std::string message = fmt::format("The worker '{}' {}.", spec.id, io::describe(fault));
  if (fault == Fault::timeout) return {ApiError{504, "worker_timeout", message}};
  return {ApiError{502, unreachable ? "worker_unreachable" : "worker_failed", message}, unreachable};
}

}  // namespace kvroute
