#include "engine/control_plane/routes.hpp"

#include "base/text.hpp"
#include "engine/control_plane/fields.hpp"
#include "engine/protocol/scan.hpp"

namespace kvroute {
namespace {

constexpr std::array<std::string_view, kApiCount> kApiNames = {"chat",     "completions", "responses",
                                                               "messages", "generate",    "other"};

// A KDN and a worker may share an id. KV goes from left to right, so the left looks among KDNs first.
CapabilitiesPtr capabilities_of(Dispatcher& dispatcher, const std::string& id, bool kdn_first) {
  const std::optional<CapabilitiesPtr> found =
      dispatcher.with([&](const Router& router, Time) -> std::optional<CapabilitiesPtr> {
        const Kdn* kdn = router.registry().kdns().find(id);
        const Worker* worker = router.registry().workers().find(id);
        if (kdn != nullptr && (kdn_first || worker == nullptr)) return kdn->spec->identity.capabilities();
        if (worker != nullptr) return worker->spec->identity.capabilities();
        return std::nullopt;
      });
  if (!found) throw HttpError{detail_response(404, fmt::format("there is no node \"{}\"", printable(id)))};
  return *found;
}

http::Response compatibility(Dispatcher& dispatcher, const std::string& body) {
  constexpr std::array<std::array<const char*, 2>, 2> kKeys = {{{"left", "left_id"}, {"right", "right_id"}}};
  Fields fields(body);
  bool any_null = false;
  for (const auto& [key, id] : kKeys) {
    fields.string(id, nullptr);
    const bool by_id = !member(fields.body(), id).is_null();
    const bool inlined = !member(fields.body(), key).is_null();
    if (by_id ? inlined : !fields.body().contains(key))
      fields.fail({key}, fmt::format("or {} is required, and not both", id));
    any_null = any_null || (!by_id && !inlined);
  }
  const Json ids = fields.check();
  std::array<CapabilitiesPtr, 2> sides;
  for (std::size_t i = 0; i < sides.size() && !any_null; ++i) {
    const Json& id = ids[kKeys[i][1]];
    sides[i] = id.is_null() ? fields.capabilities(kKeys[i][0]) : capabilities_of(dispatcher, id, i == 0);
  }
  fields.check();
  return json_response(compare(sides[0], sides[1]).json());
}

Json describe(const std::vector<Explanation::TransferOffer>& transfers) {
  Json list = Json::array();
  for (const auto& [kind, source, worker, price, ruling] : transfers) {
    list.push_back({{"kind", name_of(kind)},
                    {"source", source->id},
                    {"worker", worker->id},
                    {"tokens", price.tokens},
                    {"link_ms", 1000 * (price.wait_s + price.seconds)},
                    {"verdict", name_of(ruling.verdict)},
                    {"allowed", ruling.allowed},
                    {"reason", ruling.reason},
                    {"fields", ruling.fields}});
  }
  return list;
}

Json describe(const std::vector<StageShare>& stages) {
  Json list = Json::array();
  for (const StageShare& stage : stages) {
    Json added = Json::array();
    for (const auto& [worker, delay_s] : stage.added_s) added.push_back({{"worker", worker}, {"ms", 1000 * delay_s}});
    list.push_back(
        {{"name", stage.name}, {"skipped", stage.is_skipped}, {"removed", stage.removed}, {"added", std::move(added)}});
  }
  return list;
}

Json describe(const Explanation& explanation, bool names_knowledge) {
  Json workers = Json::array();
  for (const auto& [spec, view, cached_tokens, prefill_s, offloaded, is_exact, score] : explanation.workers) {
    workers.push_back({{"id", spec->id},
                       {"inflight", view.inflight},
                       {"capacity", view.capacity},
                       {"loads_kv", view.loads_kv != 0},
                       {"waiting", view.waiting},
                       {"backlog_ms", 1000 * view.backlog_s},
                       {"cached_tokens", cached_tokens},
                       {"host_tokens", offloaded.host},
                       {"storage_tokens", offloaded.storage},
                       {"exact", is_exact},
                       {"prefill_ms", 1000 * prefill_s},
                       {"added_ms", 1000 * view.added_s},
                       {"score", std::isfinite(score) ? Json(score) : Json()}});
  }
  Json kdns = Json::array();
  Json pairs = Json::array();
  for (const Explanation::KdnOffer& kdn : explanation.kdns) {
    kdns.push_back({{"id", kdn.spec->id},
                    {"missing", kdn.missing},
                    {"text_length", kdn.text_length},
                    {"kv_length", kdn.kv_length}});
    for (std::size_t w = 0; w < kdn.pairs.size(); ++w) {
      const Explanation::PairOffer& pair = kdn.pairs[w];
      pairs.push_back({{"kdn", kdn.spec->id},
                       {"worker", explanation.workers[w].spec->id},
                       {"verdict", name_of(pair.verdict)},
                       {"allowed", pair.allowed},
                       {"kv_length", pair.kv_length},
                       {"reason", pair.reason},
                       {"mismatches", pair.comparison.json()["mismatches"]}});
    }
  }
  Json decision;
  if (explanation.choice) {
    const Leg* choice = &explanation.choice->last();
    const bool has_kdn = names_knowledge && choice->knowledge.kdn;
    decision = {
        {"worker", choice->worker->id},
        {"kdn", has_kdn ? Json(choice->knowledge.kdn->id) : Json()},
        {"reuse", has_kdn ? Json(choice->load_kv ? "kv" : "text") : Json()},
        {"prefill_worker", choice->kind == LegKind::decode ? Json(choice->incoming->grant.source().id) : Json()},
        {"kv_source", choice->kind == LegKind::pulled ? Json(choice->incoming->grant.source().id) : Json()},
        {"pool", choice->pool},
        {"would_wait", explanation.would_wait}};
  }
  return {{"decision", decision},
          {"prompt_tokens", explanation.prompt_tokens},
          {"scored_by", explanation.has_strategys_scores ? "strategy" : "host"},
          {"would_wait", explanation.would_wait},
          {"stages", describe(explanation.stages)},
          {"workers", std::move(workers)},
          {"kdns", std::move(kdns)},
          {"pairs", std::move(pairs)},
          {"transfers", describe(explanation.transfers)}};
}

// The query's `api`, or else the API that the body looks like.
std::optional<Api> api_to_explain(const http::Head& head, const std::string& body) {
  const std::optional<std::string> name = head.query_value("api");
  if (!name) return guess_api(body);
  const auto* found = std::ranges::find(kApiNames, ascii_lower(*name));
  return found == kApiNames.end() ? std::nullopt : std::optional(static_cast<Api>(found - kApiNames.begin()));
}

http::Response explain(Dispatcher& dispatcher, const Config& config, const ResponseHistories& histories,
                       const http::Exchange& exchange) {
  const std::string body(without_bom(exchange.body));
  const std::optional<Api> api = api_to_explain(exchange.head, body);
  if (!api) return detail_response(422, "api must be one of " + listed({kApiNames.begin(), kApiNames.end()}));
  const Principal who = config.tenants.by_header(exchange.head.headers.find(config.headers.tenant).value_or(""));
  ScanContext context{config.block_bytes, dispatcher.cache_keys(), &histories};
  context.salt = who.salt_of_prompts();
  std::variant<Scan, ApiError> scanned = scan_body(body, {.api = *api}, context);
  if (const auto* error = std::get_if<ApiError>(&scanned)) return error->response(Api::chat);

  Request& request = std::get<Scan>(scanned).request;
  show_headers(request, exchange.head.headers, config.headers.session);
  request.tenant = who.name;
  request.required_labels = who.policy->labels();
  request.priority = who.policy->priority.value_or(request.priority);
  if (const ModelRule* rule = config.models.find(request.model)) {
    request.model = rule->order(request.model, request.conversation()).front();
    context.rename = [&request](std::string_view) -> std::string_view { return request.model; };
    request.prompt = std::get<Scan>(scan_body(body, {.api = *api}, context)).request.prompt;
  }
  const auto result = dispatcher.with([&](Router& router, Time now) { return router.explain(request, now); });
  if (const auto* refusal = std::get_if<Refusal>(&result))
    return error_for(*refusal, request.model).response(Api::chat);
  Json answer = describe(std::get<Explanation>(result), !request.knowledge.empty());
  answer["api"] = kApiNames.at(static_cast<std::size_t>(*api));
  return json_response(answer);
}

}  // namespace

void add_gate_routes(ControlPlane& plane, Dispatcher& dispatcher, const LiveConfig& config,
                     const ResponseHistories& histories) {
  plane.add("POST", "/v1/compatibility",
            [&dispatcher](const http::Exchange& exchange) { return compatibility(dispatcher, exchange.body); });
  plane.add("POST", "/v1/explain",
            [&](const http::Exchange& exchange) { return explain(dispatcher, *config.get(), histories, exchange); });
}

}  // namespace kvroute
