#include "engine/pipeline/upstream.hpp"

#include "base/text.hpp"
#include "engine/pipeline/epochs.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/pipeline/retries.hpp"
#include "engine/pipeline/worker_errors.hpp"
#include "engine/routing/prompt_view.hpp"

namespace kvroute {
namespace {

using io::Fault;
using Cause = ReplySink::Cause;

constexpr std::size_t kMaxAsideBytes = 64 << 20;
constexpr std::uint32_t kTokensOfProgress = 8;
constexpr std::chrono::seconds kTimeOfProgress(1);

http::Call addressed(const Transaction& txn, const WorkerSpec& worker, WorkerCall& call, io::Cancel& cancel) {
  http::add_header(call.headers, "x-request-id", txn.request_id);
  http::add_bearer(call.headers, worker.api_key);
  const Timeouts& timeouts = txn.config.timeouts;
  return {.url = &worker.url,
          .method = call.method,
          .target = call.target,
          .headers = call.headers,
          .body = call.body ? *call.body : txn.exchange.body,
          .deadline = std::min(call.stalled_at, io::now() + (call.streamed ? timeouts.first_byte : timeouts.reply)),
          .cancel = &cancel};
}

Recorded to_record(const Transaction& txn, const Leg& leg) {
  const Request& request = txn.scan.request;
  Recorded record{.arrived_unix_s = io::unix_seconds() - to_seconds(io::now() - txn.arrived),
                  .model = request.model.substr(0, request.model.rfind(':')),
                  .tenant = request.tenant,
                  .session = request.session,
                  .is_tenant_listed = txn.who.is_listed,
                  .priority = request.priority};
  for (const std::string& name : txn.config.recorded_headers) {
    constexpr std::size_t kLongestValue = 256;
    if (const std::optional<std::string_view> value = txn.exchange.head.headers.find(name))
      record.headers.emplace_back(name, printable(*value, kLongestValue));
  }
  if (leg.incoming)
    std::tie(record.transfer, record.moved_tokens) =
        std::pair(name_of(leg.incoming->grant.kind()), leg.incoming->moved_tokens);
  txn.services.dispatcher.with([&](const Router& router, Time) {
    const Worker* worker = router.registry().workers().find(leg.handle);
    if (worker == nullptr) return;
    const ModelMatch name = worker->models.match(request.model_request());
    record.model = name.base;
    record.adapter = name.adapter;
  });
  PromptView view;
  view.load(request.prompt, leg.knowledge, TokenSizes::kDefault);
  record.prompt = {.blocks = {view.chain().blocks.begin(), view.chain().blocks.end()},
                   .size = view.size(),
                   .block_size = request.prompt.block_size,
                   .in_tokens = request.prompt.in_tokens,
                   .is_partly_unseen = request.prompt.is_partly_unseen};
  return record;
}

void note_good_reply(Transaction& txn, const Leg& leg, const Relay& relay) {
  const Request& request = txn.scan.request;
  if (txn.has_one_choice() && request.has_prefill) txn.services.accepted_keys.add(txn.exchange.head.headers);
  if (txn.route.ownership == Ownership::object || !txn.stream_name.empty()) note_own_things(txn, relay.facts());
  const std::string id = txn.scan.ancestry && !request.continues ? relay.facts().response_id : "";
  if (!id.empty()) txn.stored_as = hash64(id, owner_of_ids(txn));
  if (txn.services.recorder != nullptr && request.has_prefill && txn.scan.is_json && !request.continues)
    txn.record = std::make_unique<Recorded>(to_record(txn, leg));
  if (txn.suspects.empty() && txn.busy.empty() && !request.stored_response && !txn.stored_as) return;
  txn.services.dispatcher.with([&](Router& router, Time now) {
    for (const WorkerHandle suspect : txn.suspects) router.blame(suspect, now);
    for (const auto& [worker, pause] : txn.busy) router.update(worker, update::Busy{pause}, now);
    // The id of an object must not pass for that of a response.
    if (request.stored_response && (request.api == Api::responses || txn.scan.has_session_history))
      router.note_stored_response(*request.stored_response, leg, now);
    if (txn.stored_as) router.note_stored_response(*txn.stored_as, leg, now);
  });
}

}  // namespace

bool gets_clients_key(const WorkerSpec& worker, const Config& config) {
  return worker.api_key.empty() && !config.tenants.requires_keys() &&
         (worker.kind == WorkerKind::configured || config.registry.forward_client_keys);
}

Next after_fault(Transaction& txn, Reservation& reservation, Fault fault, ReplySink& sink) {
  const bool is_frozen = reservation.is_worker_frozen && !txn.cancel.requested();
  if (is_frozen) fault = Fault::timeout;
  if (fault == Fault::cancelled) return Next::stop;
  if (fault == Fault::no_room) {
    reservation.result = {Outcome::refused};
    sink.keep_fallback({503, "overloaded", "The router is out of file descriptors."});
    return Next::stop;
  }
  const Request& request = txn.scan.request;
  const WorkerSpec& worker = *reservation.leg.worker;
  const bool is_unreachable = io::never_connected(fault);
  note_call_fault(txn, reservation, fault);
  if (fault == Fault::closed || (is_frozen && !request.continues)) note_breakage(txn, reservation.leg);

  // The answer of a worker that was reached says more. And one that is gone has lost its stored responses.
  if (is_unreachable && sink.has_fallback()) return request.stored_response ? Next::search : Next::move;
  sink.keep_fallback(worker_error(worker, fault), is_unreachable ? Cause::other : Cause::outage);
  return is_unreachable || is_frozen || fault == Fault::closed ? Next::move : Next::retry;
}

void note_call_fault(Transaction& txn, Reservation& reservation, Fault fault) {
  const WorkerSpec& worker = *reservation.leg.worker;
  const bool is_unreachable = io::never_connected(fault);
  const bool may_have_restarted = fault == Fault::refused || (fault == Fault::closed && txn.scan.request.has_prefill);
  const bool went_down = txn.services.dispatcher.update(
      reservation.leg.handle, update::CallFailed{worker.url, is_unreachable, may_have_restarted, io::describe(fault)});
  reservation.result = {Outcome::failed, Blame::worker};
  if (went_down || !is_unreachable) log::warn("worker {} at {} {}", worker.id, worker.url.text(), io::describe(fault));
}

void note_failed_transfer(Reservation& reader, std::string_view problem) {
  const TransferGrant& grant = reader.leg.incoming->grant;
  log::warn("a {} from worker {} to worker {} has failed: {}", name_of(grant.kind()), grant.source().id,
            reader.leg.worker->id, problem);
  reader.transfer_failed();
}

Time stall_time(const Incoming& incoming, Duration margin, double reply_tokens) {
  const double expected_s = incoming.wait_s + incoming.seconds + incoming.miss_s + reply_tokens * incoming.step_s;
  return io::now() + margin + from_seconds(std::min(2 * expected_s, 86400.0));
}

io::Task<http::Fetched> call_aside(Transaction& txn, const WorkerSpec& worker, WorkerCall call, io::Cancel& cancel) {
  const http::Call request = addressed(txn, worker, call, cancel);
  co_return co_await txn.client.fetch(request, kMaxAsideBytes);
}

io::Task<Next> call_for_kv_and_relay(Transaction& txn, Reservation& reservation, WorkerCall& call, ReplySink& sink) {
  const Timeouts& timeouts = txn.config.timeouts;
  call.stalled_at = std::min(call.stalled_at, io::now() + (call.streamed ? timeouts.first_byte : timeouts.reply));
  const std::size_t suspects = txn.suspects.size(), broken = txn.broken.size();
  const Next next = co_await call_and_relay(txn, reservation, call, sink);
  if (next != Next::replan &&
      (reservation.result.outcome != Outcome::failed || reservation.result.blame != Blame::unknown || txn.is_relaying))
    co_return next;
  note_failed_transfer(reservation, next == Next::replan ? "it has stalled" : "the reader has answered with an error");
  reservation.result = {Outcome::failed};
  txn.suspects.resize(suspects);
  txn.broken.resize(broken);
  co_return Next::replan;
}

io::Task<Next> call_and_relay(Transaction& txn, Reservation& reservation, WorkerCall& call, ReplySink& sink) {
  const Leg& leg = reservation.leg;
  if (reservation.cancel.requested()) co_return after_fault(txn, reservation, Fault::cancelled, sink);
  if (call.error) {
    reservation.result = {Outcome::refused};
    sink.keep_fallback(*call.error);
    co_return Next::stop;
  }
  if (call.prompt_changed) reservation.prompt_changed();

  if (txn.has_one_choice()) call.stalled_at = kNever;  // Slow KV is better than an error.
  const http::Call request = addressed(txn, *leg.worker, call, reservation.cancel);
  const auto has_stalled = [&call](Fault fault) { return fault == Fault::timeout && io::now() >= call.stalled_at; };
  std::shared_ptr<http::Inbound> reply;
  if (txn.has_one_choice()) {
    reply = co_await txn.exchange.gateway->forward(request);
  } else {
    reply = std::make_shared<http::Client::Reply>(co_await txn.client.send(request));
  }
  if (has_stalled(reply->fault())) co_return Next::replan;
  if (reply->fault() != Fault::none) co_return after_fault(txn, reservation, reply->fault(), sink);
  if (may_go_elsewhere(txn, leg, reply->head())) co_return co_await after_error_status(txn, reservation, *reply, sink);

  auto relay = std::make_unique<Relay>(txn, leg, std::move(reply), call.streamed);
  Fault fault = co_await relay->open(reservation.cancel, call.stalled_at);
  if (reservation.cancel.requested()) fault = Fault::cancelled;
  if (has_stalled(fault)) co_return Next::replan;
  if (fault == Fault::closed && relay->has_strayed()) {
    log::warn("worker {} cannot resume a stream: what it has written does not continue the reply", leg.worker->id);
    reservation.result = {Outcome::refused};
    co_return txn.resumption->after_straying();
  }
  if (fault == Fault::closed && relay->has_failed()) {
    note_suspect(txn, reservation);
    sink.keep_fallback(
        ApiError{502, "worker_failed", fmt::format("The worker '{}' has failed on the request.", leg.worker->id)},
        Cause::outage);
    co_return Next::retry_if_sound;
  }
  if (fault == Fault::closed && relay->is_aborted()) {
    note_abort(txn, leg);
    reservation.result = {Outcome::failed};
    sink.keep_fallback(abort_error(*leg.worker), Cause::outage);
    co_return txn.scan.request.stored_response ? Next::stop : Next::move;
  }
  // A paused vLLM begins a stream of Responses, and then closes the connection.
  if (fault == Fault::closed && !leg.version_route.empty()) {
    const bool has_paused = co_await is_paused_now(txn, leg);
    if (has_paused) co_return after_full_or_paused(txn, reservation, sink);
  }
  if (fault != Fault::none) co_return after_fault(txn, reservation, fault, sink);
  if (const auto next =
          relay->early_error() != nullptr ? after_error_event(txn, reservation, *relay, sink) : std::nullopt)
    co_return *next;
  if (txn.exchange.status() != 0 && !relay->is_event_stream()) {  // The client has had the head of a stream.
    reservation.result = {Outcome::refused};
    sink.keep_fallback(http::Response{relay->status() < 400 ? 502 : relay->status(), std::string(relay->held_piece())},
                       Cause::other);
    co_return txn.scan.request.continues ? Next::retry_if_sound : Next::stop;
  }

  if (relay->status() < 300 && !relay->has_error_event()) {
    note_good_reply(txn, leg, *relay);
    if (!leg.version_route.empty() || engine_kind(leg.engine).labels_replies)
      co_await label_reply(txn, leg, *relay, sink);
  }
  if (txn.scan.request.continues) {
    txn.stored_as.reset();
    ++txn.services.counters.resumes;
  }
  call = WorkerCall();
  const Relay& committed = *relay;
  const io::Task<> sending = sink.commit(std::move(relay), reservation);
  const Time began = io::now();
  co_await sending;
  if (committed.awaits_continuation()) txn.resumption->note_end_of_part(committed.is_aborted());
  if (committed.is_aborted()) note_abort(txn, leg);
  if (!committed.awaits_continuation()) co_return Next::stop;
  // A request that a worker has borne for a while is not what has broken the one before.
  if (committed.result().usage.token_events >= kTokensOfProgress || io::now() - began >= kTimeOfProgress)
    txn.broken.clear();
  if (!committed.is_aborted()) note_breakage(txn, leg);
  co_return Next::resume;
}

}  // namespace kvroute
