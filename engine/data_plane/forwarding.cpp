#include "engine/data_plane/forwarding.hpp"

#include "engine/data_plane/prepare.hpp"
#include "engine/protocol/plain_request.hpp"
#include "engine/routing/prompt_view.hpp"

namespace kvroute {
namespace {

using io::Fault;

constexpr std::size_t kMaxErrorBytes = 1 << 20;

// A refusal for the prompt's length is short. A longer 400 echoes the body, and goes straight to the client.
constexpr std::size_t kMaxLengthErrorBytes = 16 << 10;
// Workers that are asked for a stored response whatever the budget says, and at most.
constexpr std::size_t kFreeSearches = 16, kMaxSearches = 1024;

bool is_workers_failure(unsigned status) { return status >= 502 && status <= 504; }

// As vLLM, SGLang and llama.cpp word it.
bool says_too_long(std::string_view error) {
  const auto has = [error](std::string_view words) { return error.find(words) != std::string_view::npos; };
  return has("context length") || has("context_length") || has("context size") || has("max_model_len") ||
         has("maximum model length") || has("maximum allowed length");
}

}  // namespace

Forwarding::Forwarding(ClientCall& call) : call_(call) { http::add_header(notes_, "x-request-id", call.request_id); }

io::Task<> Forwarding::run() {
  if (call_.scan.wants_retrieval) co_await retrieve();
  if (call_.exchange.cancel.requested()) co_return;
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
  for (;;) {
    request.delay = io::now() - call_.arrived;
    const std::optional<Routed> routed =
        co_await call_.services.router.route(request, call_.exchange.loop, call_.exchange.cancel);
    if (!routed) co_return;
    if (const auto* refusal = std::get_if<Refusal>(&*routed)) {
      if (!answer_) keep_answer(error_for(*refusal, request.model));
      co_return;
    }
    const auto& placement = std::get<Placement>(*routed);
    summary_.worker = placement.worker;
    summary_.pool = placement.pool;
    if (++summary_.attempts > 1) ++call_.services.counters.retries;
    const Next next = co_await attempt(placement);
    request.failed_workers.push_back(placement.handle);
    if (may_go_on(next)) continue;
    if (next != Next::guess_again) co_return;
    request.may_guess_adapter = false;  // The router's own refusal says what is on offer.
  }
}

bool Forwarding::may_go_on(Next next) {
  if (next == Next::stop) return false;
  if (next == Next::search && summary_.attempts < kFreeSearches) return true;
  if (summary_.attempts >= (next == Next::search ? kMaxSearches : call_.config.retries.max_attempts)) return false;

  Counters& counters = call_.services.counters;
  RetryBudget& budget = next == Next::retry ? call_.memory.retries : call_.memory.second_opinions;
  if (budget.take(call_.config.retries, counters.requests, io::now())) return true;
  ++counters.retries_over_budget;
  return false;
}

io::Task<Forwarding::Next> Forwarding::attempt(const Placement& placement) {
  Reservation reservation(call_.services.router, placement.booking);
  http::Exchange& exchange = call_.exchange;
  const WorkerSpec& worker = *placement.worker;
  Prepared prepared = co_await prepare(call_, placement);
  notes_.resize(lasting_notes_);
  http::add_header(notes_, "x-kvroute-worker", worker.id);
  http::add_header(notes_, "x-kvroute-pool", placement.pool);
  notes_ += prepared.notes;
  if (exchange.cancel.requested()) co_return Next::stop;
  if (prepared.error) {
    reservation.finish(Outcome::refused);
    keep_answer(*prepared.error);
    co_return Next::stop;
  }
  if (prepared.prompt_changed) reservation.prompt_changed();

  const std::string_view method = worker.kind == WorkerKind::proxy ? "POST" : std::string_view(exchange.head.method);
  const Timeouts& timeouts = call_.config.timeouts;
  const http::Call upstream{.url = &worker.url,
                            .method = method == "HEAD" ? "GET" : method,  // The exchange leaves the body out.
                            .target = prepared.target,
                            .headers = prepared.headers,
                            .body = prepared.body ? *prepared.body : exchange.body,
                            .deadline = io::now() + (prepared.streamed ? timeouts.first_byte : timeouts.reply),
                            .cancel = &exchange.cancel};
  http::Client::Reply reply = co_await call_.client.send(upstream);
  if (reply.fault() != Fault::none) co_return failed(placement, reservation, reply.fault());
  const io::Cancel::Scope scope(&exchange.cancel, [&reply] { reply.socket().close(Fault::cancelled); });
  if (may_go_elsewhere(reply.reader().head(), placement)) co_return co_await keep_error(reply, reservation, placement);

  Relay relay(call_, reply, reservation, worker, prepared.streamed);
  const Fault fault = co_await relay.open();
  if (fault != Fault::none) co_return failed(placement, reservation, fault);
  if (relay.early_failure() != nullptr) co_return failed_in_stream(placement, reservation, relay);

  // There is no other attempt from here on, and a stream may last for minutes.
  answer_.reset();
  prepared = Prepared();
  exchange.drop_body();
  co_await deliver(relay, reply.reader().head().status, placement);
  co_return Next::stop;
}

io::Task<> Forwarding::deliver(Relay& relay, unsigned status, const Placement& placement) {
  Scan& scan = call_.scan;
  const bool is_good = status < 300 && !relay.has_error_event();
  const std::string id = is_good && scan.ancestry ? relay.facts().response_id : "";
  if (is_good && (!suspects_.empty() || scan.request.stored_response || !id.empty())) {
    call_.services.router.with([&](Router& router, Time now) {
      for (const WorkerHandle suspect : suspects_) router.blame(suspect, now);
      if (scan.request.stored_response) router.note_stored_response(*scan.request.stored_response, placement, now);
      if (!id.empty()) router.note_stored_response(hash64(id), placement, now);
    });
  }
  std::unique_ptr<Recorded> record;
  if (call_.services.recorder != nullptr && is_good && scan.request.has_prefill && scan.is_json)
    record = std::make_unique<Recorded>(to_record(placement));

  std::function<void(const ReplyFacts&)> keep_history;
  if (id.empty()) {
    scan.request.prompt = {};
  } else {
    keep_history = [&](const ReplyFacts& facts) {
      Usage usage = facts.usage;
      const std::uint32_t limit = scan.request.max_tokens != 0 ? scan.request.max_tokens : placement.max_length;
      if (usage.output_tokens > limit) usage.output_tokens = limit;
      call_.services.histories.add(hash64(id), scan.request.prompt, *scan.ancestry, usage);
    };
  }
  summary_.whole = co_await relay.run(notes_, keep_history);
  if (!record) co_return;
  record->usage = relay.facts().usage;
  call_.services.recorder->add(std::move(*record));
}

bool Forwarding::may_go_elsewhere(const http::Head& reply, const Placement& placement) const {
  if (reply.status == 400)
    return placement.max_length != kNoLengthLimit && reply.content_length <= kMaxLengthErrorBytes;
  return is_workers_failure(reply.status) || reply.status == 401 || reply.status == 404;
}

io::Task<Forwarding::Next> Forwarding::keep_error(http::Client::Reply& reply, Reservation& reservation,
                                                  const Placement& placement) {
  Request& request = call_.scan.request;
  const http::Head& head = reply.reader().head();
  http::Response response{head.status};
  const Fault fault = co_await reply.reader().read_all(response.body, kMaxErrorBytes);
  if (fault != Fault::none) co_return failed(placement, reservation, fault);
  const bool is_failure = is_workers_failure(head.status);
  reservation.finish(is_failure ? Outcome::failed : Outcome::refused, {}, is_failure);

  if (head.status == 404 && placement.guessed_adapter) {
    answer_.reset();
    co_return Next::guess_again;
  }
  const bool lacks_response = head.status == 404 && request.stored_response;
  // A client gives its conversation up on a 404, which must therefore not hide that its worker is only busy.
  if (lacks_response && answer_is_outage_) co_return Next::search;

  head.headers.forward(response.headers, [](std::string_view name) {
    return is_routers_header(name) || http::is_one_of(name, {"content-type"});
  });
  answer_type_ = head.headers.find("content-type").value_or("text/plain");
  response.content_type = answer_type_;
  answer_ = std::move(response);
  answer_is_outage_ = is_failure;
  if (is_failure) co_return request.stored_response ? Next::search : Next::retry;
  const bool lacks_object = head.status == 404 && !request.has_prefill && !call_.scan.is_json;
  if (lacks_response || lacks_object) co_return Next::search;
  if (head.status == 400) {
    request.too_long_for = placement.max_length;
    co_return says_too_long(answer_->body) && !request.stored_response ? Next::ask_a_peer : Next::stop;
  }
  // A worker may well lack one of the lesser routes.
  if (head.status == 401 || call_.route.kind == Route::Kind::generation) suspects_.push_back(placement.handle);
  co_return Next::ask_a_peer;
}

// The request may be the cause, so the worker is blamed only if another serves it. The worker's words are not logged,
// since they may quote the prompt.
Forwarding::Next Forwarding::failed_in_stream(const Placement& placement, Reservation& reservation,
                                              const Relay& relay) {
  reservation.finish(Outcome::failed);
  suspects_.push_back(placement.handle);
  log::warn("worker {} reported an error {} before its first token", placement.worker->id,
            relay.early_failure()->status);
  answer_ = {.body = std::string(relay.held_events()), .content_type = "text/event-stream"};
  answer_is_outage_ = true;
  return Next::retry;
}

Forwarding::Next Forwarding::failed(const Placement& placement, Reservation& reservation, Fault fault) {
  if (fault == Fault::cancelled) return Next::stop;
  if (fault == Fault::no_room) {
    reservation.finish(Outcome::refused);
    keep_answer({503, "overloaded", "The router is out of file descriptors."});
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
    if (fault == Fault::closed && call_.scan.request.has_prefill) router.forget_prefixes(*worker);
  });
  reservation.finish(Outcome::failed, {}, true);
  if (news) log::warn("worker {} at {} {}", spec.id, spec.url.text(), io::describe(fault));
  // A worker that is gone has lost its stored responses, so the answer of the others stands.
  if (unreachable && call_.scan.request.stored_response && answer_) return Next::search;
  keep_answer(worker_error(spec, fault));
  answer_is_outage_ = !unreachable;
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
    const ModelMatch name = worker->models.match(request.model_request());
    record.model = name.base;
    record.adapter = name.adapter;
  });
  PromptView view;
  view.load(request.prompt, placement.knowledge, TokenSizes::kDefault);
  record.prompt = {.blocks = {view.chain().blocks.begin(), view.chain().blocks.end()},
                   .size = view.size(),
                   .block_size = request.prompt.block_size,
                   .in_tokens = request.prompt.in_tokens,
                   .is_partly_unseen = request.prompt.is_partly_unseen};
  return record;
}

}  // namespace kvroute
