#include "engine/data_plane/prepare.hpp"

#include "base/text.hpp"
#include "engine/data_plane/envelope.hpp"
#include "engine/protocol/rewrite.hpp"

namespace kvroute {
namespace {

constexpr std::string_view kRankHeader = "X-Data-Parallel-Rank";

// The body has been decompressed, and the reply must come plain, so that its events and usage can be read.
template <bool kHasRank, bool kGetsKey>
bool stays_behind(std::string_view name) {
  return http::is_one_of(name, {"x-request-id", "content-encoding", "accept-encoding"}) ||
         (kHasRank && equals_ignoring_case(name, kRankHeader)) || (!kGetsKey && http::is_credential(name));
}

std::size_t max_prepared_bytes(const Config& config) { return 2 * config.limits.max_body_bytes; }

ApiError too_large(const Config& config) {
  return {413, "too_large", fmt::format("With its knowledge the body is over {} bytes.", max_prepared_bytes(config)),
          "knowledge_ids"};
}

// Why a request that lacks `missing` of its ids is not served, if it is not.
std::optional<ApiError> missing_error(const Config& config, std::size_t missing, const std::string& failure) {
  if (missing == 0 || !config.knowledge.missing_is_error) return std::nullopt;
  if (!failure.empty()) return ApiError{502, "knowledge_unavailable", failure + "."};
  return ApiError{404, "knowledge_not_found", fmt::format("{} of the knowledge ids were not found.", missing),
                  "knowledge_ids"};
}

void note_knowledge(std::string& notes, const KdnSpec* kdn, bool as_kv, std::size_t missing) {
  if (kdn != nullptr) {
    http::add_header(notes, "x-kvroute-kdn", kdn->id);
    http::add_header(notes, "x-kvroute-reuse", as_kv ? "kv" : "text");
  }
  if (missing != 0) http::add_header(notes, "x-kvroute-missing", std::to_string(missing));
}

// The client's own body, less the router's fields and with its knowledge in front.
io::Task<> prepare_for_server(ClientCall& call, const Placement& placement, Prepared& out) {
  const Config& config = call.config;
  const Request& request = call.scan.request;
  http::Exchange& exchange = call.exchange;
  out.target = std::string(exchange.head.path()).append(exchange.head.query());
  out.streamed = request.streamed;
  const std::optional<std::uint32_t> rank = placement.worker->rank;
  if (gets_clients_key(*placement.worker, config)) {
    exchange.head.headers.forward(out.headers, rank ? stays_behind<true, true> : stays_behind<false, true>);
  } else {
    exchange.head.headers.forward(out.headers, rank ? stays_behind<true, false> : stays_behind<false, false>);
  }
  if (rank) http::add_header(out.headers, kRankHeader, std::to_string(*rank));
  // SGLang's own route reads no such header.
  const bool names_rank = rank && call.scan.is_json && (placement.worker->rank_in_body || request.api == Api::generate);
  const bool asks_for_usage =
      config.include_usage && request.streamed && !request.needs_server && !call.scan.has_stream_options;
  if (call.scan.router_members.empty() && !asks_for_usage && !names_rank) co_return;
  if (!request.knowledge.empty() && !call.scan.prompt_is_text) {
    out.error = {400, "invalid_prompt",
                 "Knowledge goes in front of text: send 'messages' to the chat route, or a text 'prompt' to the "
                 "completions route.",
                 "knowledge_ids"};
    co_return;
  }

  KnowledgeTexts texts;
  if (!request.knowledge.empty())
    texts = co_await call.services.texts.fetch(call.client, request, placement.knowledge, exchange.cancel);
  const std::function<void()> rewrite = [&] {
    const std::size_t limit = max_prepared_bytes(config);
    if (texts.bytes() <= limit) out.body = rewrite_body(exchange.body, call.scan, texts.context(), limit);
    if (!out.body) out.error = too_large(config);
    if (out.body && asks_for_usage) add_member(*out.body, R"("stream_options":{"include_usage":true})");
    if (out.body && names_rank) add_member(*out.body, fmt::format(R"("data_parallel_rank":{})", *rank));
  };
  out.error = missing_error(config, texts.missing(), texts.failure);
  if (!out.error)
    co_await call.services.pool.run_if_large(exchange.body.size() + texts.bytes(), exchange.loop, rewrite);

  out.prompt_changed = texts.missing() != 0;
  bool loaded = false;
  if (!out.error && placement.load_kv && texts.reuses())
    loaded = co_await call.services.kv.load(call.client, request, placement, exchange.cancel);
  note_knowledge(out.notes, texts.plan.kdn.get(), loaded, texts.missing());
}

std::optional<ApiError> unfit_for_proxy(const Request& request, const PlainRequest& plain) {
  if (request.model.empty())
    return ApiError{400, "model_required", "A CacheRoute Proxy needs the model's name.", "model"};
  if (plain.conversation.empty())
    return ApiError{400, "invalid_prompt", "The request has no text in 'messages' or 'prompt'.",
                    plain.is_chat ? "messages" : "prompt"};
  if (!plain.max_tokens) return ApiError{400, "invalid_type", "'max_tokens' must be a number.", "max_tokens"};
  return std::nullopt;
}

// Names the knowledge for the Proxy to fetch. A Proxy may load KV even when told "text", so where the gate has
// denied that, it gets the text in its prompt and no ids.
io::Task<> add_knowledge(ClientCall& call, const Placement& placement, Envelope& envelope, Prepared& out) {
  const Config& config = call.config;
  const Request& request = call.scan.request;
  const KnowledgePlan& plan = placement.knowledge;
  envelope.kdn = plan.kdn.get();
  envelope.as_kv = request.wants_kv && !placement.kv_declined && plan.safe_by_id;
  envelope.inject = call.scan.wants_retrieval || !request.knowledge.empty();
  if (request.knowledge.empty()) co_return;

  if (plan.kdn && plan.safe_by_id) {
    envelope.knowledge = request.knowledge;
    for (const KnowledgeItem& item : plan.items) envelope.knowledge_length += item.length;
    const auto missing = static_cast<std::size_t>(std::ranges::count(plan.items, false, &KnowledgeItem::present));
    note_knowledge(out.notes, envelope.kdn, envelope.as_kv && (placement.load_kv || missing != 0), missing);
    out.error = missing_error(config, missing, "");
    co_return;
  }
  const KnowledgeTexts texts = co_await call.services.texts.fetch(call.client, request, plan, call.exchange.cancel);
  note_knowledge(out.notes, texts.plan.kdn.get(), false, texts.missing());
  out.prompt_changed = texts.missing() != 0;
  out.error = texts.bytes() > max_prepared_bytes(config) ? too_large(config)
                                                         : missing_error(config, texts.missing(), texts.failure);
  const std::function<void()> insert = [&] {
    if (const std::string context = texts.context(); !context.empty()) envelope.prompt.insert(0, context + "\n");
  };
  if (!out.error) co_await call.services.pool.run_if_large(texts.bytes(), call.exchange.loop, insert);
}

io::Task<> prepare_for_proxy(ClientCall& call, const Placement& placement, Prepared& out) {
  const Config& config = call.config;
  http::Exchange& exchange = call.exchange;
  PlainRequest plain;
  const std::function<void()> read = [&] { plain = read_plain_request(exchange.body); };
  co_await call.services.pool.run_if_large(exchange.body.size(), exchange.loop, read);
  if (plain.has_history && !config.proxies.keep_history) {
    plain.conversation = plain.question;
    plain.dropped.emplace_back("history");
  }
  out.error = unfit_for_proxy(call.scan.request, plain);
  if (out.error) co_return;

  Envelope envelope{call.serial,
                    call.scan.request,
                    plain,
                    *placement.worker,
                    exchange.client,
                    exchange.head.path(),
                    std::move(plain.conversation)};
  envelope.top_k = config.knowledge.top_k;
  co_await add_knowledge(call, placement, envelope, out);
  if (out.error) co_return;
  const std::function<void()> write = [&] { out.body = envelope.body(); };
  co_await call.services.pool.run_if_large(envelope.prompt.size(), exchange.loop, write);

  out.target = envelope.route();
  out.streamed = call.scan.request.streamed && plain.is_chat;  // A Proxy never streams a text completion.
  out.headers = envelope.headers(config.proxies);
  if (const auto key = exchange.head.headers.find("authorization");
      key && gets_clients_key(*placement.worker, config)) {
    http::add_header(out.headers, "Authorization", *key);
  }
  const auto is_of_prompt = [](const std::string& dropped) { return dropped == "history" || dropped == "tools"; };
  out.prompt_changed = out.prompt_changed || std::ranges::any_of(plain.dropped, is_of_prompt);
  if (!plain.dropped.empty()) http::add_header(out.notes, "x-kvroute-dropped", listed(plain.dropped));
}

}  // namespace

bool gets_clients_key(const WorkerSpec& worker, const Config& config) {
  return worker.api_key.empty() && !config.client_keys &&
         (worker.kind == WorkerKind::configured || config.registry.forward_client_keys);
}

io::Task<Prepared> prepare(ClientCall& call, const Placement& placement) {
  const WorkerSpec& worker = *placement.worker;
  Prepared prepared;
  if (worker.kind == WorkerKind::proxy) {
    co_await prepare_for_proxy(call, placement, prepared);
    // A large body takes a while, and a node may have been replaced meanwhile.
    if (!call.scan.request.knowledge.empty() && placement.knowledge.kdn && placement.knowledge.safe_by_id &&
        !call.services.router.with([&](const Router& router, Time) { return router.gate_holds(placement); })) {
      Placement as_text = placement;
      as_text.knowledge.safe_by_id = false;
      prepared = Prepared();
      co_await prepare_for_proxy(call, as_text, prepared);
    }
  } else {
    co_await prepare_for_server(call, placement, prepared);
  }
  http::add_header(prepared.headers, "x-request-id", call.request_id);
  http::add_bearer(prepared.headers, worker.api_key);
  co_return prepared;
}

}  // namespace kvroute
