#include "engine/data_plane/forwarding.hpp"

#include "engine/data_plane/prepare.hpp"
#include "engine/data_plane/relay.hpp"
#include "engine/request/plain_request.hpp"

namespace kvroute {
namespace {

using io::Fault;

constexpr std::size_t kMaxAttempts = 3;

}  // namespace

io::Task<> Forwarding::run() {
  show_headers(call_.scan.request, call_.exchange.head.headers, call_.services.config.session_header);
  http::add_header(notes_, "x-request-id", call_.request_id);
  if (call_.scan.wants_retrieval) co_await retrieve();
  if (call_.exchange.cancel.requested()) co_return;
  lasting_notes_ = notes_.size();

  const std::optional<ApiError> error = co_await try_workers();
  if (!error) co_return;
  http::Response response = error->response();
  response.headers = notes_;
  co_await call_.exchange.reply(std::move(response));
}

io::Task<> Forwarding::retrieve() {
  http::Exchange& exchange = call_.exchange;
  std::string question;
  const std::function<void()> read = [&] {
    PlainRequest plain = read_plain_request(exchange.body);
    if (!plain.is_token_ids) question = std::move(plain.question);
  };
  co_await call_.services.pool.run_if_large(exchange.body.size(), exchange.loop, read);
  const Retrieval outcome =
      co_await call_.services.retriever.retrieve(call_.client, question, call_.scan.request.knowledge, exchange.cancel);
  http::add_header(notes_, "x-kvroute-retrieval", name_of(outcome));
}

io::Task<std::optional<ApiError>> Forwarding::try_workers() {
  Request& request = call_.scan.request;
  Attempt last;
  do {
    const std::optional<Routed> routed =
        co_await call_.services.router.route(request, call_.exchange.loop, call_.exchange.cancel);
    if (!routed) co_return std::nullopt;
    if (const auto* refusal = std::get_if<Refusal>(&*routed))
      co_return last.error.value_or(error_for(*refusal, request.model));
    const auto& placement = std::get<Placement>(*routed);
    last = co_await attempt(placement);
    if (last.worth_retrying) request.failed_workers.push_back(placement.handle);
  } while (last.worth_retrying && request.failed_workers.size() < kMaxAttempts);
  co_return last.error;
}

io::Task<Forwarding::Attempt> Forwarding::attempt(const Placement& placement) {
  Lease lease(call_.services.router, placement.booking);
  http::Exchange& exchange = call_.exchange;
  const WorkerSpec& worker = *placement.worker;
  Prepared prepared = co_await prepare(call_, placement);
  notes_.resize(lasting_notes_);
  http::add_header(notes_, "x-kvroute-worker", worker.id);
  notes_ += prepared.notes;
  if (exchange.cancel.requested()) co_return Attempt{};
  if (prepared.error) {
    lease.finish(Outcome::refused);
    co_return Attempt{std::move(prepared.error)};
  }

  const Timeouts& timeouts = call_.services.config.timeouts;
  const http::Call upstream{.url = &worker.url,
                            .target = prepared.target,
                            .headers = prepared.headers,
                            .body = prepared.body ? *prepared.body : exchange.body,
                            .deadline = io::now() + (prepared.streamed ? timeouts.first_byte : timeouts.reply),
                            .cancel = &exchange.cancel};
  http::Client::Reply reply = co_await call_.client.send(upstream);
  if (reply.fault() == Fault::cancelled) co_return Attempt{};
  if (reply.fault() != Fault::none) {
    lease.finish(Outcome::failed);
    co_return failed(placement, reply.fault());
  }

  // There is no second attempt from here on, and a stream may last for minutes.
  std::string().swap(exchange.body);
  prepared.body.reset();
  call_.scan.request.prompt = {};
  Relay relay{exchange, reply, lease, worker, notes_, prepared.streamed, timeouts.idle};
  co_await relay.run();
  co_return Attempt{};
}

Forwarding::Attempt Forwarding::failed(const Placement& placement, Fault fault) {
  const WorkerSpec& spec = *placement.worker;
  // An unreachable worker was sent nothing, so another can take the request. It is passed over until it shows life.
  const bool unreachable = fault == Fault::unreachable;
  bool news = true;
  if (unreachable) {
    call_.services.router.update(placement.handle, [&](Worker& worker) {
      if (worker.spec->url == spec.url) news = std::exchange(worker.healthy, false);
    });
  }
  if (news) log::warn("worker {} at {} {}", spec.id, spec.url.text(), io::describe(fault));
  const std::string message = fmt::format("The worker '{}' {}.", spec.id, io::describe(fault));
  if (fault == Fault::timeout) return {ApiError{504, "worker_timeout", message}};
  return {ApiError{502, unreachable ? "worker_unreachable" : "worker_failed", message}, unreachable};
}

}  // namespace kvroute
