#include "engine/pipeline/access.hpp"

#include <fmt/format.h>

#include "base/random_hex.hpp"
#include "base/sha256.hpp"
#include "base/text.hpp"

namespace kvroute {
namespace {

bool is_keyed(const Session& session) { return session.config.tenants.do_keys_decide(); }
bool is_restricted(const Session& session) { return session.who.policy->models.has_value(); }

std::optional<ApiError> check_model(const Session& session) {
  const Scan& scan = session.scan;
  const TenantPolicy& policy = *session.who.policy;
  if (scan.has_respelled_model || session.exchange.head.query_value("model"))
    return ApiError{400, "invalid_model", "Name the model in the body's field 'model', and nowhere else.", "model"};
  if (scan.asked_model.empty() && !session.route.id.empty()) return std::nullopt;
  if (scan.asked_model.empty())
    return ApiError{400, "model_required", fmt::format("Name a model. This key may use: {}.", listed(*policy.models)),
                    "model"};
  const std::string& adapter = scan.request.adapter;
  const bool is_allowed = policy.may_use(scan.asked_model);
  if (is_allowed && (adapter.empty() || policy.may_use(adapter))) return std::nullopt;
  return ApiError{403, "model_not_allowed",
                  fmt::format("This key may not use the model '{}'. It may use: {}.",
                              printable(is_allowed ? adapter : scan.asked_model),
                              policy.models->empty() ? "none" : listed(*policy.models)),
                  "model"};
}

// vLLM and SGLang let a request choose its response's id. An id that ends in this shows its tenant to every router, at
// any time. No client can make one, since the router always chooses.
std::string mark_of_owner(const Session& session) { return fmt::format("{:016x}", hash64(session.who.name, 1)); }

std::optional<ApiError> check_stored_response(const Session& session) {
  const Scan& scan = session.scan;
  if (!scan.request.stored_response || scan.response_id.ends_with(mark_of_owner(session))) return std::nullopt;
  if (session.services.dispatcher.with([&](const Router& router, Time) {
        return router.registry().responses().find(*scan.request.stored_response).has_value();
      }))
    return std::nullopt;
  return ApiError{404, "response_not_found", fmt::format("There is no response '{}'.", printable(scan.response_id))};
}

// Every salt that a worker gets is a hash, so that no client can send another tenant's.
void add_salt(Session& session) {
  const Scan& scan = session.scan;
  const bool is_salted = session.who.policy->is_salted;
  if (!is_salted && scan.salts.empty()) return;
  const std::string own = is_salted ? json_string(session.who.salt()) : "none";
  const bool is_sglangs = scan.request.api == Api::generate;
  session.edits.push_back({MemberEdit::Kind::set, is_sglangs ? "extra_key" : "cache_salt",
                           fmt::format("\"{:02x}\"", fmt::join(sha256(own + scan.salts), ""))});
  session.edits.push_back({MemberEdit::Kind::remove, is_sglangs ? "cache_salt" : "extra_key"});
}

}  // namespace

std::optional<Principal> authenticate(const Config& config, const http::Head& head) {
  const TenantTable& tenants = config.tenants;
  if (tenants.requires_keys()) {
    std::optional<Principal> who = tenants.by_key(http::bearer_token(head.headers));
    if (!who) who = tenants.by_key(head.headers.find("x-api-key").value_or(""));
    if (!who || tenants.do_keys_decide()) return who;
  }
  return tenants.by_name(head.headers.find(config.headers.tenant).value_or(""));
}

std::uint64_t owner_of_responses(const Session& session) {
  return is_keyed(session) && !session.who.name.empty() ? hash64(session.who.name) : 0;
}

std::optional<ApiError> authorize(Session& session) {
  const TenantTable& tenants = session.config.tenants;
  Scan& scan = session.scan;
  Request& request = scan.request;
  if (auto error = is_restricted(session) ? check_model(session) : std::nullopt) return error;
  if (auto error = is_keyed(session) ? check_stored_response(session) : std::nullopt) return error;
  request.needs_listed_model = is_restricted(session);
  if (tenants.shares_fleet()) request.weight = session.who.policy->weight;
  if (!scan.is_json || !request.has_prefill) return std::nullopt;
  if (tenants.has_salts) add_salt(session);
  if (!is_keyed(session)) return std::nullopt;
  if (scan.has_priority) session.edits.push_back({MemberEdit::Kind::remove, "priority"});
  if (request.api == Api::responses) {
    session.edits.push_back(
        {MemberEdit::Kind::set, "request_id", fmt::format("\"resp_{}{}\"", random_hex(24), mark_of_owner(session))});
  }
  return std::nullopt;
}

bool is_overruled(const Session& session, std::string_view header) {
  const HeaderNames& names = session.config.headers;
  // The first names an adapter to vLLM. And a worker must not read as a form what has been checked as JSON.
  if (is_restricted(session) && (equals_ignoring_case(header, "x-amzn-sagemaker-adapter-identifier") ||
                                 (session.scan.is_json && equals_ignoring_case(header, "content-type"))))
    return true;
  return is_keyed(session) && http::is_one_of(header, {names.tenant, names.priority, "x-vllm-priority"});
}

void add_tenants_headers(const Session& session, std::string& lines) {
  if (is_restricted(session) && session.scan.is_json) http::add_header(lines, "Content-Type", "application/json");
  if (is_keyed(session) && !session.who.name.empty())
    http::add_header(lines, session.config.headers.tenant, printable(session.who.name));
}

std::vector<std::string> names_on_offer(const Config& config, const Principal& who, std::vector<std::string> models) {
  for (const auto& [name, rule] : config.models.rules()) {
    if (!is_glob(name) && !rule.split.empty() && std::ranges::count(models, name) == 0) models.push_back(name);
  }
  std::erase_if(models, [&](const std::string& name) { return !who.policy->may_use(name); });
  return models;
}

}  // namespace kvroute
