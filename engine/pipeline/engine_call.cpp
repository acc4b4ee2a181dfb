#include "engine/pipeline/engine_call.hpp"

#include "base/text.hpp"
#include "engine/pipeline/access.hpp"
#include "engine/pipeline/injection.hpp"
#include "engine/pipeline/own_cache.hpp"
#include "engine/protocol/attempt_id.hpp"
#include "engine/protocol/billing_block.hpp"
#include "engine/protocol/multipart.hpp"
#include "engine/protocol/reply_limit.hpp"
#include "engine/protocol/rewrite.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kRoomForMembers = 128;

// The body has been decompressed, and the reply must come plain, so that its events and usage can be read.
bool stays_behind(std::string_view name, const WorkerSpec& worker, std::uint64_t attempt_id, bool gets_key) {
  return http::is_one_of(name, {"x-request-id", "content-encoding", "accept-encoding"}) ||
         (worker.rank && equals_ignoring_case(name, kRankHeader)) ||
         (attempt_id != 0 && equals_ignoring_case(name, kAttemptIdHeader)) || (!gets_key && http::is_credential(name));
}

// SGLang's own route reads no such header.
bool names_rank_in_body(const Transaction& txn, const WorkerSpec& worker) {
  return worker.rank && txn.scan.is_json && (worker.rank_in_body || txn.scan.request.api == Api::generate);
}

bool is_renamed(const Scan& scan) { return scan.request.model != scan.asked_model; }

// Every turn would miss the cache from that block on.
bool may_lose_billing_block(const Transaction& txn, const Leg& leg) {
  return txn.route.api == Api::messages && txn.scan.is_json && engine_kind(leg.engine).renders_billing_block;
}

bool names_attempt_in_body(const Transaction& txn, const Leg& leg) {
  return leg.attempt_id != 0 && leg.stamps_from_body && txn.scan.request.generates && txn.route.api != Api::messages &&
         !txn.scan.names_session && !leg.incoming;
}

void edit_body(std::string& body, const Transaction& txn, const Leg& leg) {
  const Scan& scan = txn.scan;
  const Engine engine = leg.engine;
  if (auto shorter = may_lose_billing_block(txn, leg) ? without_billing_block(body) : std::nullopt)
    body = *std::move(shorter);
  std::vector<MemberEdit> edits = txn.edits;
  keep_cache_apart(txn, engine, body, edits);
  if (is_renamed(scan)) edits.push_back({MemberEdit::Kind::set, "model", json_string(scan.request.model)});
  if (txn.adds_usage()) {
    std::vector<MemberEdit> options = {{MemberEdit::Kind::set, "include_usage", "true"}};
    if (txn.adds_running_usage(engine)) options.push_back({MemberEdit::Kind::set, "continuous_usage_stats", "true"});
    edits.push_back(
        {MemberEdit::Kind::set, "stream_options", edit_members(scan.stream_options.value_or("{}"), options)});
  }
  if (!edits.empty()) body = edit_members(body, edits);
  if (txn.fit.limit) body = with_reply_limit(body, *txn.fit.limit);
}

// They can also name another request's blocks, on a worker whose connector the config does not state.
TransferFields clients_transfer_fields(const Transaction& txn, const WorkerSpec& worker) {
  const bool is_harmless = worker.transfer.connector == Connector::none && !txn.is_keyed();
  return is_harmless ? TransferFields::keep : TransferFields::remove;
}

bool loses_members(const Transaction& txn, const WorkerSpec& worker) {
  const Scan& scan = txn.scan;
  return !scan.router_members.empty() ||
         (!scan.transfer_members.empty() && clients_transfer_fields(txn, worker) == TransferFields::remove);
}

bool needs_rewrite(const Transaction& txn, const Leg& leg) {
  const WorkerSpec& worker = *leg.worker;
  return may_lose_billing_block(txn, leg) || names_attempt_in_body(txn, leg) || loses_members(txn, worker) ||
         !txn.edits.empty() || is_renamed(txn.scan) || has_own_cache(txn) || txn.adds_usage() ||
         names_rank_in_body(txn, worker) || txn.fit.limit || (txn.resumption && txn.resumption->adds_ids());
}

void rename_in_query(const Transaction& txn, WorkerCall& call) {
  const http::Head& head = txn.exchange.head;
  call.target = std::string(head.path()) + "?model=" + percent_encoded(txn.scan.request.model);
  for (const std::string_view pair : split(head.query().substr(1), '&')) {
    if (!query_value(pair, "model")) call.target.append("&").append(pair);
  }
}

io::Task<> rename_in_form(Transaction& txn, WorkerCall& call) {
  http::Exchange& exchange = txn.exchange;
  const std::function<void()> rename = [&] {
    const std::string_view boundary =
        form_boundary(exchange.head.headers.find("content-type").value_or("")).value_or("");
    call.body = with_form_field(exchange.body, boundary, "model", txn.scan.request.model);
  };
  co_await txn.services.pool.run_if_large(exchange.body.size(), exchange.loop, rename);
}

io::Task<> rewrite_call(Transaction& txn, Reservation& reservation, WorkerCall& call, ReplySink& sink) {
  const Leg& leg = reservation.leg;
  const Request& request = txn.scan.request;
  const std::string& body = txn.exchange.body;
  Services& services = txn.services;
  if (!request.knowledge.empty() && !txn.scan.prompt_is_text) {
    call.error = {400, "invalid_prompt",
                  "Knowledge goes in front of text: send 'messages' to the chat route, or a text 'prompt' to the "
                  "completions route.",
                  "knowledge_ids"};
    co_return;
  }
  KnowledgeTexts texts;
  if (!request.knowledge.empty()) {
    const Time began = io::now();
    texts = co_await services.texts.fetch(txn.client, request, leg.knowledge, reservation.cancel);
    txn.summary.attempts.back().knowledge += io::now() - began;
  }

  const std::function<void()> rewrite = [&] {
    const std::size_t limit = max_injected_bytes(txn.config);
    if (request.knowledge.empty() && !loses_members(txn, *leg.worker)) {
      call.body.emplace().reserve(body.size() + kRoomForMembers);
      call.body->append(body);
    } else if (texts.bytes() <= limit) {
      call.body = rewrite_body(body, txn.scan, texts.context(), limit, clients_transfer_fields(txn, *leg.worker));
    }
    if (!call.body) call.error = too_large_error(txn.config);
    if (call.body) edit_body(*call.body, txn, leg);
    if (call.body && names_attempt_in_body(txn, leg))
      add_member(*call.body, fmt::format(R"("session_id":"{}")", attempt_id_text(leg.attempt_id)));
    if (call.body && names_rank_in_body(txn, *leg.worker))
      add_member(*call.body, fmt::format(R"("data_parallel_rank":{})", *leg.worker->rank));
    if (call.body && txn.resumption && txn.resumption->adds_ids()) add_member(*call.body, R"("return_token_ids":true)");
  };
  call.error = missing_error(txn.config, texts.missing(), texts.failure);
  if (!call.error) co_await services.pool.run_if_large(body.size() + texts.bytes(), txn.exchange.loop, rewrite);
  call.prompt_changed = texts.missing() != 0 || request.continues;

  bool is_loaded = false;
  if (!call.error && leg.load_kv && texts.reuses()) {
    const Time began = io::now();
    is_loaded = co_await services.kv.load(txn.client, request, leg, *leg.knowledge.grant, reservation.cancel);
    txn.summary.attempts.back().kv_load += io::now() - began;
  }
  report_knowledge(txn, sink, texts.plan.kdn.get(), is_loaded ? "kv" : "text", texts.missing());
}

}  // namespace

WorkerCall call_as_sent(const Transaction& txn, const WorkerSpec& worker, std::uint64_t attempt_id) {
  const http::Head& head = txn.exchange.head;
  // For a HEAD, the exchange leaves the reply's body out.
  WorkerCall call{.method = head.method == "HEAD" ? "GET" : std::string_view(head.method),
                  .target = std::string(head.path()),
                  .streamed = txn.scan.request.streamed};
  call.target += head.query();
  if (!txn.target.empty()) call.target = txn.target;
  const std::optional<TraceContext>& trace = txn.summary.trace;
  const bool gets_key = gets_clients_key(worker, txn.config);
  head.headers.forward(call.headers, [&](std::string_view name) {
    return stays_behind(name, worker, attempt_id, gets_key) || is_overruled(txn, name) ||
           (trace && equals_ignoring_case(name, "traceparent"));
  });
  if (trace) http::add_header(call.headers, "traceparent", traceparent_for(*trace, txn.summary.attempt_count));
  add_tenants_headers(txn, call.headers);
  if (attempt_id != 0) http::add_header(call.headers, kAttemptIdHeader, attempt_id_text(attempt_id));
  if (worker.rank) http::add_header(call.headers, kRankHeader, std::to_string(worker.rank_for_header()));
  return call;
}

io::Task<WorkerCall> prepare_call(Transaction& txn, Reservation& reservation, ReplySink& sink) {
  const Leg& leg = reservation.leg;
  WorkerCall call = call_as_sent(txn, *leg.worker, leg.attempt_id);
  const bool continues = txn.scan.request.continues != nullptr;
  if (txn.resumption) txn.resumption->begin_attempt(leg);
  if (txn.exchange.body.empty() && is_renamed(txn.scan)) {
    if (txn.target.empty()) rename_in_query(txn, call);
  } else if (!txn.scan.is_json && is_renamed(txn.scan)) {
    co_await rename_in_form(txn, call);
  } else if (continues || leg.incoming || needs_rewrite(txn, leg)) {
    co_await rewrite_call(txn, reservation, call, sink);
  }
  if (continues && !call.error) co_await txn.resumption->ask_for_rest(reservation, call);
  co_return call;
}

void rename_rank(std::string& body, const Transaction& txn, const WorkerSpec& worker) {
  const bool is_named = names_rank_in_body(txn, worker);
  if (!is_named && !names_rank_in_body(txn, *txn.worker)) return;
  const MemberEdit edit{is_named ? MemberEdit::Kind::set : MemberEdit::Kind::remove, "data_parallel_rank",
                        std::to_string(worker.rank.value_or(0))};
  body = edit_members(body, {&edit, 1});
}

}  // namespace kvroute
