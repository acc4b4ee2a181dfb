#include "engine/data_plane/forwarding.hpp"

#include "engine/data_plane/prepare.hpp"
#include "engine/data_plane/relay.hpp"
#include "engine/request/plain_request.hpp"
#include "engine/routing/prompt_view.hpp"

namespace kvroute {
namespace {

using io::Fault;

constexpr std::size_t kMaxErrorBytes = 1 << 20;

bool is_workers_failure(unsigned status) { return status >= 502 && status <= 504; }
bool may_be_workers_failure(unsigned status) { return status == 401 || status == 404; }

}  // namespace

Forwarding::Forwarding(ClientCall& call) : call_(call) { http::add_header(notes_, "x-request-id", call.request_id); }

io::Task<> Forwarding::run() {
  if (call_.scan.wants_retrieval) co_await retrieve();
  if (call_.exchange.cancel.requested()) co_return;
  if (!call_.scan.previous_response.empty())
    call_.scan.request.pinned = call_.memory.responses.find(call_.scan.previous_response);
  lasting_notes_ = notes_.size();
  co_await try_workers();
  if (answer_ && !call_.exchange.cancel.requested()) co_await refuse(*std::move(answer_));
}

io::Task<> Forwarding::refuse(http::Response response) {
  response.headers += notes_;
  return call_.exchange.reply(std::move(response));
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

io::Task<> Forwarding::try_workers() {
  Request& request = call_.scan.request;
  for (Next next = Next::retry; next != Next::stop;) {
    request.delay = io::now() - call_.arrived;
    const std::optional<Routed> routed =
        co_await call_.services.router.route(request, call_.exchange.loop, call_.exchange.cancel);
    if (!routed) co_return;
    if (const auto* refusal = std::get_if<Refusal>(&*routed)) {
      if (!answer_) answer_ = error_for(*refusal, request.model).response();
      co_return;
    }
    const auto& placement = std::get<Placement>(*routed);
    summary_.worker = placement.worker;
    summary_.pool = placement.pool;
    if (++summary_.attempts > 1) ++call_.services.counters.retries;
    answer_.reset();
    next = co_await attempt(placement);
    if (!may_go_on(next)) co_return;
    request.failed_workers.push_back(placement.handle);
  }
}

bool Forwarding::may_go_on(Next next) {
  if (next == Next::stop || summary_.attempts >= call_.config.retries.max_attempts) return false;

  Counters& counters = call_.services.counters;
  RetryBudget& budget = next == Next::retry ? call_.memory.retries : call_.memory.second_opinions;
  if (budget.take(call_.config.retries, counters.requests, io::now())) return true;
  ++counters.retries_over_budget;
  return false;
}

io::Task<Forwarding::Next> Forwarding::attempt(const Placement& placement) {
  Lease lease(call_.services.router, placement.booking);
  http::Exchange& exchange = call_.exchange;
  const WorkerSpec& worker = *placement.worker;
  Prepared prepared = co_await prepare(call_, placement);
  notes_.resize(lasting_notes_);
  http::add_header(notes_, "x-kvroute-worker", worker.id);
  http::add_header(notes_, "x-kvroute-pool", placement.pool);
  notes_ += prepared.notes;
  if (exchange.cancel.requested()) co_return Next::stop;
  if (prepared.error) {
    lease.finish(Outcome::refused);
    answer_ = prepared.error->response();
    co_return Next::stop;
  }

  const Timeouts& timeouts = call_.config.timeouts;
  const http::Call upstream{.url = &worker.url,
                            .target = prepared.target,
                            .headers = prepared.headers,
                            .body = prepared.body ? *prepared.body : exchange.body,
                            .deadline = io::now() + (prepared.streamed ? timeouts.first_byte : timeouts.reply),
                            .cancel = &exchange.cancel};
  http::Client::Reply reply = co_await call_.client.send(upstream);
  if (reply.fault() != Fault::none) co_return failed(placement, lease, reply.fault());
  const io::Cancel::Scope scope(&exchange.cancel, [&reply] { reply.socket().close(Fault::cancelled); });
  const unsigned status = reply.reader().head().status;
  if (is_workers_failure(status) || may_be_workers_failure(status))
    co_return co_await keep_error(reply, lease, placement);

  Relay relay(call_, reply, lease, worker, prepared.streamed);
  const Fault fault = co_await relay.open();
  if (fault != Fault::none) co_return failed(placement, lease, fault);

  // There is no other attempt from here on, and a stream may last for minutes.
  if (status < 300 && call_.scan.previous_response.empty()) {
    for (const WorkerHandle suspect : suspects_)
      call_.services.router.with([&](Router& router, Time now) { router.blame(suspect, now); });
  }
  if (call_.endpoint == Endpoint::responses) call_.memory.responses.note(relay.opening(), placement.handle);
  std::unique_ptr<Recorded> record;
  if (call_.services.recorder != nullptr && status < 300 && call_.endpoint != Endpoint::tokenizer)
    record = std::make_unique<Recorded>(to_record(placement));
  exchange.drop_body();
  prepared = Prepared();
  call_.scan.request.prompt = {};

  summary_.whole = co_await relay.run(notes_);
  if (record) {
    record->usage = relay.usage();
    call_.services.recorder->add(std::move(*record));
  }
  co_return Next::stop;
}

io::Task<Forwarding::Next> Forwarding::keep_error(http::Client::Reply& reply, Lease& lease,
                                                  const Placement& placement) {
  const http::Head& head = reply.reader().head();
  http::Response response{head.status};
  const Fault fault = co_await reply.reader().read_all(response.body, kMaxErrorBytes);
  if (fault != Fault::none) co_return failed(placement, lease, fault);
  head.headers.forward(response.headers, [](std::string_view name) {
    return is_routers_header(name) || http::is_one_of(name, {"content-type"});
  });
  answer_type_ = head.headers.find("content-type").value_or("text/plain");
  response.content_type = answer_type_;
  answer_ = std::move(response);
  if (is_workers_failure(head.status)) {
    lease.finish(Outcome::failed, {}, true);
    co_return Next::retry;
  }
  lease.finish(Outcome::refused);
  suspects_.push_back(placement.handle);
  co_return Next::ask_a_peer;
}

Forwarding::Next Forwarding::failed(const Placement& placement, Lease& lease, Fault fault) {
  if (fault == Fault::cancelled) return Next::stop;
  if (fault == Fault::no_room) {
    lease.finish(Outcome::refused);
    answer_ = ApiError{503, "overloaded", "The router is out of file descriptors."}.response();
    http::add_header(answer_->headers, "Retry-After", "1");
    return Next::stop;
  }
  const WorkerSpec& spec = *placement.worker;
  const bool unreachable = io::never_connected(fault);
  bool news = true;
  call_.services.router.with([&](Router& router, Time) {
    Worker* worker = router.find(placement.handle);
    if (worker == nullptr || worker->spec->url != spec.url) return;
    // It is passed over until it shows life.
    if (unreachable) news = std::exchange(worker->healthy, false);
    // It may have restarted between two health checks.
    if (fault == Fault::closed) router.forget_prefixes(*worker);
  });
  lease.finish(Outcome::failed, {}, true);
  if (news) log::warn("worker {} at {} {}", spec.id, spec.url.text(), io::describe(fault));
  answer_ = worker_error(spec, fault).response();
  return Next::retry;
}

Recorded Forwarding::to_record(const Placement& placement) const {
  const Request& request = call_.scan.request;
  Recorded record{.arrived_unix_s = io::unix_seconds() - to_seconds(io::now() - call_.arrived),
                  .model = request.model.substr(0, request.model.rfind(':')),
                  .tenant = request.tenant,
                  .session = request.session};
  call_.services.router.with([&](const Router& router, Time) {
    const Worker* worker = router.registry().workers().find(placement.handle);
    if (worker == nullptr) return;
    const ModelName name = model_name(*worker, request.model);
    record.model = name.base;
    record.adapter = name.adapter;
  });
  PromptView view;
  view.load(request.prompt, placement.knowledge, TokenSizes::kDefault);
  record.prompt = {.blocks = {view.chain().blocks.begin(), view.chain().blocks.end()},
                   .size = view.size(),
                   .block_size = request.prompt.block_size,
                   .in_tokens = request.prompt.in_tokens,
                   .has_media = request.prompt.has_media};
  return record;
}

}  // namespace kvroute
