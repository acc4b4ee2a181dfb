#include "engine/cacheroute/proxy_flow.hpp"

#include "base/text.hpp"
#include "engine/cacheroute/envelope.hpp"
#include "engine/pipeline/injection.hpp"
#include "engine/pipeline/own_cache.hpp"
#include "engine/pipeline/upstream.hpp"

namespace kvroute {
namespace {

std::optional<ApiError> unfit_for_proxy(const Request& request, const PlainRequest& plain) {
  if (request.model.empty())
    return ApiError{400, "model_required", "A CacheRoute Proxy needs the model's name.", "model"};
  if (plain.conversation.empty())
    return ApiError{400, "invalid_prompt", "The request has no text in 'messages' or 'prompt'.",
                    plain.is_chat ? "messages" : "prompt"};
  if (!plain.max_tokens) return ApiError{400, "invalid_type", "'max_tokens' must be a number.", "max_tokens"};
  return std::nullopt;
}

// What the client is told about its request.
struct ProxyReport {
  std::shared_ptr<const KdnSpec> kdn;
  bool as_kv = false;
  std::size_t missing = 0;
  std::vector<std::string> dropped;
};

// A Proxy may load KV even when told "text". So without a grant it gets the text in its prompt, and no ids.
io::Task<ProxyReport> add_knowledge(Transaction& txn, Reservation& reservation, Envelope& envelope, WorkerCall& call) {
  const Config& config = txn.config;
  const Request& request = txn.scan.request;
  const KnowledgePlan& plan = reservation.leg.knowledge;
  if (envelope.grant != nullptr) {
    for (const KnowledgeItem& item : plan.items) envelope.knowledge_length += item.length;
    const auto missing = static_cast<std::size_t>(std::ranges::count(plan.items, false, &KnowledgeItem::present));
    call.error = missing_error(config, missing, "");
    co_return ProxyReport{plan.kdn, envelope.as_kv() && reservation.leg.load_kv, missing};
  }
  const KnowledgeTexts texts = co_await txn.services.texts.fetch(txn.client, request, plan, reservation.cancel);
  call.prompt_changed = texts.missing() != 0;
  call.error = texts.bytes() > max_injected_bytes(config) ? too_large_error(config)
                                                          : missing_error(config, texts.missing(), texts.failure);
  const std::function<void()> insert = [&] {
    if (const std::string context = texts.context(); !context.empty()) envelope.prompt.insert(0, context + "\n");
  };
  if (!call.error) co_await txn.services.pool.run_if_large(texts.bytes(), txn.exchange.loop, insert);
  co_return ProxyReport{texts.plan.kdn, false, texts.missing()};
}

io::Task<ProxyReport> write_envelope(Transaction& txn, Reservation& reservation, const KvGrant* grant,
                                     WorkerCall& call) {
  const Config& config = txn.config;
  const Request& request = txn.scan.request;
  const Leg& leg = reservation.leg;
  http::Exchange& exchange = txn.exchange;
  PlainRequest plain;
  const std::function<void()> read = [&] { plain = read_plain_request(exchange.body); };
  co_await txn.services.pool.run_if_large(exchange.body.size(), exchange.loop, read);
  if (plain.has_history && !config.proxies.keep_history) {
    plain.conversation = plain.question;
    plain.dropped.emplace_back("history");
  }
  ProxyReport report;
  call = {.error = unfit_for_proxy(request, plain)};
  if (call.error) co_return report;

  Envelope envelope{.serial = txn.serial,
                    .request = request,
                    .plain = plain,
                    .proxy = *leg.worker,
                    .client_address = exchange.client,
                    .client_path = exchange.head.path(),
                    .prompt = std::move(plain.conversation),
                    .kdn = leg.knowledge.kdn.get(),
                    .grant = grant,
                    .prefers_kv = request.wants_kv && !leg.kv_declined,
                    .inject = txn.scan.wants_retrieval || !request.knowledge.empty(),
                    .top_k = config.knowledge.top_k};
  if (!request.knowledge.empty()) report = co_await add_knowledge(txn, reservation, envelope, call);
  if (call.error) co_return report;
  if (has_own_cache(txn)) envelope.prompt.insert(0, marker_of(txn) + "\n");
  const std::function<void()> write = [&] { call.body = envelope.body(); };
  co_await txn.services.pool.run_if_large(envelope.prompt.size(), exchange.loop, write);

  call.target = envelope.route();
  call.streamed = request.streamed && plain.is_chat;  // A Proxy never streams a text completion.
  call.headers = envelope.headers(config.proxies);
  const std::optional<std::string_view> key = exchange.head.headers.find("authorization");
  if (key && gets_clients_key(*leg.worker, config)) http::add_header(call.headers, "Authorization", *key);
  const auto is_of_prompt = [](const std::string& dropped) { return dropped == "history" || dropped == "tools"; };
  call.prompt_changed = call.prompt_changed || std::ranges::any_of(plain.dropped, is_of_prompt);
  report.dropped = std::move(plain.dropped);
  co_return report;
}

}  // namespace

io::Task<Next> proxy_flow(Transaction& txn, ReservedPlan& legs, ReplySink& sink) {
  const std::optional<KvGrant>& granted = legs.back().leg.knowledge.grant;
  const KvGrant* grant = granted && granted->allows_ids() ? &*granted : nullptr;
  WorkerCall call;
  ProxyReport report = co_await write_envelope(txn, legs.back(), grant, call);
  // A large body takes a while, and a node may have been replaced meanwhile.
  if (grant != nullptr && !txn.services.dispatcher.still_holds(*grant))
    report = co_await write_envelope(txn, legs.back(), nullptr, call);
  report_knowledge(txn, sink, report.kdn.get(), report.as_kv ? "kv" : "text", report.missing);
  if (!report.dropped.empty()) sink.add_header("x-kvroute-dropped", listed(report.dropped));
  const Next next = co_await call_and_relay(txn, legs.back(), call, sink);
  const KnowledgePlan& knowledge = legs.back().leg.knowledge;
  if (knowledge.kdn && sink.relay() != nullptr && sink.relay()->facts().lacks_knowledge) {
    log::warn("Proxy {} could not fetch knowledge from KDN {}", legs.back().leg.worker->id, knowledge.kdn->id);
    txn.services.dispatcher.update(knowledge.handle, update::TextFetched{true, true});
  }
  co_return next;
}

}  // namespace kvroute
