#include "engine/pipeline/access.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/protocol/multipart.hpp"

namespace kvroute {
namespace {

bool has_expired(const Principal& who) {
  return std::isfinite(who.key->expires) && who.key->expires <= io::unix_seconds();
}

bool is_restricted(const Transaction& txn) { return txn.who.policy->models.has_value(); }

// A worker must not read as a form what has been checked as JSON.
bool is_held_to_json(const Transaction& txn) { return txn.scan.is_json && (txn.is_keyed() || is_restricted(txn)); }

// A model in the query is one, unless it is the only name that a request without a body has.
bool has_second_model(const http::Exchange& exchange) {
  if (!exchange.head.query_value("model")) return false;
  const std::string query = percent_decoded(exchange.head.query());
  return !exchange.body.empty() || query.find("model=") != query.rfind("model=");
}

std::optional<ApiError> check_model(const Transaction& txn) {
  const Scan& scan = txn.scan;
  const TenantPolicy& policy = *txn.who.policy;
  if (scan.has_respelled_model || has_second_model(txn.exchange))
    return ApiError{400, "invalid_model", "Name the model in the body's field 'model', and nowhere else.", "model"};
  const Ownership ownership = txn.route.ownership;
  const bool is_about_stored = !txn.route.id.empty() || ownership == Ownership::stream ||
                               (ownership == Ownership::object && !scan.request.has_prefill);
  if (scan.asked_model.empty() && is_about_stored) return std::nullopt;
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

// The router vouches only for routes that it knows, and for bodies that it has read as the worker will.
std::optional<ApiError> check_route_is_open(const Transaction& txn) {
  const http::Exchange& exchange = txn.exchange;
  const Ownership ownership = txn.route.ownership;
  if (txn.route.is_closed) {
    return ApiError{
        403, "route_closed",
        fmt::format("{} is closed to tenants, since it may not keep them apart. The operator can open it in "
                    "the config's routes.",
                    printable(exchange.head.path()))};
  }
  const bool takes_files = ownership == Ownership::object || ownership == Ownership::opened ||
                           (exchange.head.path().starts_with("/v1/audio/") &&
                            form_boundary(exchange.head.headers.find("content-type").value_or("")));
  if (txn.scan.is_json || exchange.body.empty() || takes_files) return std::nullopt;
  return ApiError{400, "invalid_json", "The body must be a JSON object."};
}

}  // namespace

std::optional<Principal> holder_of_key(const Config& config, const http::Head& head) {
  const std::optional<Principal> bearer = config.tenants.by_key(http::bearer_token(head.headers));
  if (bearer && !has_expired(*bearer)) return bearer;
  const std::optional<Principal> other = config.tenants.by_key(head.headers.find("x-api-key").value_or(""));
  return other ? other : bearer;
}

std::optional<Principal> authenticate(const Config& config, const http::Head& head) {
  const TenantTable& tenants = config.tenants;
  const std::optional<Principal> holder = tenants.requires_keys() ? holder_of_key(config, head) : std::nullopt;
  if (tenants.requires_keys() && (!holder || has_expired(*holder))) return std::nullopt;
  if (tenants.do_keys_decide()) return holder;
  Principal who = tenants.by_header(head.headers.find(config.headers.tenant).value_or(""));
  if (holder) who.key = holder->key;
  return who;
}

std::optional<ApiError> authorize(Transaction& txn) {
  const TenantTable& tenants = txn.config.tenants;
  Scan& scan = txn.scan;
  Request& request = scan.request;
  if (auto error = txn.is_keyed() ? check_route_is_open(txn) : std::nullopt) return error;
  if (auto error = is_restricted(txn) ? check_model(txn) : std::nullopt) return error;
  if (auto error = keep_to_own_things(txn)) return error;
  request.needs_listed_model = is_restricted(txn);
  if (tenants.shares_fleet()) request.weight = txn.who.policy->weight;
  if (txn.is_keyed() && scan.has_priority) txn.edits.push_back({MemberEdit::Kind::remove, "priority"});
  return std::nullopt;
}

bool is_overruled(const Transaction& txn, std::string_view header) {
  const HeaderNames& names = txn.config.headers;
  if (is_restricted(txn) && equals_ignoring_case(header, "x-amzn-sagemaker-adapter-identifier")) return true;
  if (equals_ignoring_case(header, "content-type")) return is_held_to_json(txn);
  // With the last two, SGLang would read another body than we have, or take a request's fields from its headers.
  return txn.is_keyed() && (http::is_one_of(header, {names.tenant, names.priority, "x-vllm-priority", kStreamNameHeader,
                                                     "x-amzn-sagemaker-session-id", "x-body-compressed"}) ||
                            starts_ignoring_case(header, "x-override-"));
}

void add_tenants_headers(const Transaction& txn, std::string& lines) {
  if (is_held_to_json(txn)) http::add_header(lines, "Content-Type", "application/json");
  if (txn.is_keyed() && !txn.who.name.empty())
    http::add_header(lines, txn.config.headers.tenant, printable(txn.who.name));
  if (!txn.stream_name.empty()) http::add_header(lines, kStreamNameHeader, txn.stream_name);
}

std::vector<std::string> names_on_offer(const Config& config, const Principal& who, std::vector<std::string> models) {
  for (const auto& [name, rule] : config.models.rules()) {
    if (!is_glob(name) && !rule.split.empty() && std::ranges::count(models, name) == 0) models.push_back(name);
  }
  std::erase_if(models, [&](const std::string& name) { return !who.policy->may_use(name); });
  return models;
}

}  // namespace kvroute
