#include "engine/pipeline/ownership.hpp"

#include <fmt/format.h>

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "engine/protocol/client_names.hpp"
#include "engine/protocol/json_text.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kMaxNamedObjects = 1024;

std::string tag_of(const Transaction& txn) { return fmt::format("{:016x}", hash64(txn.who.name, 1)); }

ApiError not_found(std::string_view id) {
  return {404, "object_not_found", fmt::format("This key has nothing with the id '{}'.", printable(id))};
}

// vLLM and SGLang let a request choose its response's id. An id that ends in the tag shows its tenant to every router,
// at any time. No client can make one, since the router always chooses.
std::optional<ApiError> check_response(Transaction& txn) {
  const Scan& scan = txn.scan;
  if (scan.is_json && scan.request.has_prefill && scan.request.api == Api::responses) {
    txn.edits.push_back(
        {MemberEdit::Kind::set, "request_id", fmt::format("\"resp_{}{}\"", random_hex(24), tag_of(txn))});
  }
  if (scan.response_id.empty() || scan.response_id.ends_with(tag_of(txn))) return std::nullopt;
  if (txn.services.dispatcher.with([&](const Router& router, Time) {
        return router.registry().responses().find(*scan.request.stored_response) != nullptr;
      }))
    return std::nullopt;
  return ApiError{404, "response_not_found", fmt::format("There is no response '{}'.", printable(scan.response_id))};
}

std::optional<ApiError> check_objects(const Transaction& txn, std::span<const std::string> ids) {
  if (ids.size() > kMaxNamedObjects)
    return ApiError{400, "too_large", fmt::format("A request may name at most {} files.", kMaxNamedObjects)};
  const std::vector<bool> is_own = are_own(txn, ids);
  const auto foreign = std::ranges::find(is_own, false);
  return foreign == is_own.end() ? std::nullopt : std::optional(not_found(ids[foreign - is_own.begin()]));
}

// The request goes to the worker of the first stream that is the tenant's own.
std::optional<ApiError> find_stream(Transaction& txn, std::vector<std::string>& names) {
  const std::string asked = names.empty() ? "" : names.front();
  for (std::string& name : names) name = tagged(txn, name);
  const std::vector<bool> is_own = are_own(txn, names);
  const auto own = std::ranges::find(is_own, true);
  if (own == is_own.end()) return not_found(asked);
  txn.scan.request.stored_response = hash64(names[own - is_own.begin()], owner_of_ids(txn));
  txn.scan.request.any_model = true;
  return std::nullopt;
}

std::optional<ApiError> tag_lookup(Transaction& txn) {
  std::vector<std::string> names;
  for (const auto& [key, value] : members_of(txn.scan.is_json ? std::string_view(txn.exchange.body) : "")) {
    if (key != "conversation_ids") continue;
    names.clear();
    for (const std::string_view name : items_of(value, kMaxNamedObjects)) names.push_back(unquoted(name));
  }
  std::optional<ApiError> error = find_stream(txn, names);
  std::ranges::transform(names, names.begin(), json_string);
  txn.edits.push_back({MemberEdit::Kind::set, "conversation_ids", fmt::format("[{}]", fmt::join(names, ","))});
  return error;
}

// Some builds of llama.cpp take the name in the path, and others in the query.
std::optional<ApiError> tag_stream(Transaction& txn) {
  const http::Head& head = txn.exchange.head;
  const bool is_in_path = !txn.route.id.empty();
  std::vector<std::string> name = {is_in_path ? txn.route.id : head.query_value("conv_id").value_or("")};
  std::optional<ApiError> error = find_stream(txn, name);
  txn.target = (is_in_path ? "/v1/stream/" : "/v1/stream?conv_id=") + percent_encoded(name.front());
  if (const std::optional<std::string> from = head.query_value("from"))
    txn.target += (is_in_path ? "?from=" : "&from=") + percent_encoded(*from);
  return error;
}

std::optional<ApiError> check_route(Transaction& txn) {
  const Route& route = txn.route;
  if (route.ownership == Ownership::stream) return is_lookup(txn) ? tag_lookup(txn) : tag_stream(txn);
  if (route.ownership != Ownership::object) return check_response(txn);
  if (!route.id.empty()) return check_objects(txn, {&route.id, 1});
  if (is_listing(txn) || txn.exchange.head.method == "POST") return std::nullopt;
  return ApiError{405, "wrong_method", "This route takes GET or POST."};
}

}  // namespace

std::uint64_t owner_of_ids(const Transaction& txn) {
  return txn.is_keyed() && !txn.who.name.empty() ? hash64(txn.who.name) : 0;
}

std::string tagged(const Transaction& txn, std::string_view name) { return fmt::format("{}-{}", tag_of(txn), name); }

bool is_listing(const Transaction& txn) {
  const std::string& method = txn.exchange.head.method;
  return txn.is_keyed() && txn.route.ownership == Ownership::object && txn.route.id.empty() &&
         (method == "GET" || method == "HEAD");
}

bool is_lookup(const Transaction& txn) {
  return txn.is_keyed() && txn.route.ownership == Ownership::stream && txn.route.id.empty() &&
         txn.exchange.head.method == "POST";
}

std::vector<bool> are_own(const Transaction& txn, std::span<const std::string> ids) {
  std::vector<bool> is_own;
  if (ids.empty()) return is_own;
  const std::uint64_t owner = owner_of_ids(txn);
  txn.services.dispatcher.with([&](const Router& router, Time) {
    for (const std::string& id : ids) is_own.push_back(router.registry().objects().find(hash64(id, owner)) != nullptr);
  });
  return is_own;
}

std::optional<ApiError> keep_to_own_things(Transaction& txn) {
  if (!txn.is_keyed() && !txn.config.tenants.has_salts) return std::nullopt;
  ClientNames names;
  if (txn.scan.is_json) names = find_client_names(txn.exchange.body, tagged(txn, ""));
  if (names.tagged_body) txn.exchange.body = *std::move(names.tagged_body);
  // SGLang takes these on trust for a picture's content, and hashes the picture itself without them.
  for (const char* key : {"mm_hashes", "mm_content_hashes", "id_slot"}) {
    if (txn.scan.is_json) txn.edits.push_back({MemberEdit::Kind::remove, key});
  }
  if (!txn.is_keyed()) return std::nullopt;
  if (const auto name = txn.exchange.head.headers.find(kStreamNameHeader); name && !name->empty())
    txn.stream_name = tagged(txn, *name);
  std::optional<ApiError> error = check_objects(txn, names.stored_ids);
  return error ? error : check_route(txn);
}

void note_own_things(const Transaction& txn, const ReplyFacts& facts) {
  if (!txn.is_keyed()) return;
  std::vector<std::string> ids;
  if (txn.route.ownership == Ownership::object) ids = facts.object_ids;
  // A look-up of a name also finds NAME::MODEL.
  if (const std::string& name = txn.stream_name; !name.empty() && txn.route.writes_tokens())
    ids = {name, name.substr(0, name.find("::"))};
  if (ids.empty()) return;
  txn.services.dispatcher.with([&](Router& router, Time now) {
    for (const std::string& id : ids) router.note_stored_object(hash64(id, owner_of_ids(txn)), txn.worker->id, now);
  });
}

}  // namespace kvroute
