// Runs a request for a list. The worker's list has every tenant's things, and the client gets its own.
#include <nlohmann/json.hpp>

#include "engine/pipeline/engine_call.hpp"
#include "engine/pipeline/flow.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/protocol/json_text.hpp"

namespace kvroute {
namespace {

// That are read in search of one with something of the tenant's.
constexpr std::size_t kMaxPages = 64;

// Of OpenAI's shape, and with nothing else of the worker's, since a count or a cursor would tell of the others.
std::string own_page(const Transaction& txn, const std::vector<std::string_view>& items, bool has_more) {
  std::vector<std::string> ids;
  ids.reserve(items.size());
  for (const std::string_view item : items) ids.push_back(text_at(try_parse_json(item), "id"));
  const std::vector<bool> is_own = are_own(txn, ids);
  std::string data, first = "null", last = "null";
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!is_own[i]) continue;
    last = json_string(ids[i]);
    if (data.empty()) first = last;
    data.append(data.empty() ? "" : ",").append(items[i]);
  }
  if (data.empty() && has_more) return "";
  return fmt::format(R"({{"object":"list","data":[{}],"first_id":{},"last_id":{},"has_more":{}}})", data, first, last,
                     has_more);
}

// Returns the target of the next page if this one has nothing of the tenant's, and else makes `body` the answer.
std::string keep_own_objects(const Transaction& txn, std::string& body, bool may_go_on) {
  const bool is_json = !try_parse_json(body).is_discarded();
  std::vector<std::string_view> items;
  bool has_more = false;
  for (const auto& [key, value] : members_of(is_json ? std::string_view(body) : "")) {
    if (key == "data") items = items_of(value);
    if (key == "has_more") has_more = value == "true";
  }
  std::string page = own_page(txn, items, has_more && !items.empty());
  if (!page.empty() || !may_go_on) {
    body = page.empty() ? own_page(txn, {}, false) : std::move(page);
    return "";
  }
  const http::Head& head = txn.exchange.head;
  std::string target =
      fmt::format("{}?after={}", head.path(), percent_encoded(text_at(try_parse_json(items.back()), "id")));
  for (const char* key : {"limit", "order", "purpose"}) {
    if (const std::optional<std::string> value = head.query_value(key))
      target += fmt::format("&{}={}", key, percent_encoded(*value));
  }
  return target;
}

void keep_own_streams(const Transaction& txn, std::string& body) {
  const std::string tag = tagged(txn, "");
  Json own = Json::array();
  for (Json& stream : try_parse_json(body)) {
    const std::string name = text_at(stream, "conversation_id");
    if (!name.starts_with(tag)) continue;
    stream["conversation_id"] = name.substr(tag.size());
    own.push_back(std::move(stream));
  }
  body = to_text(own);
}

}  // namespace

io::Task<Next> listing_flow(Transaction& txn, ReservedPlan& legs, ReplySink& sink) {
  Reservation& reservation = legs.back();
  WorkerCall call = co_await prepare_call(txn, reservation, sink);
  http::Fetched reply;
  for (std::size_t page = 1; !call.target.empty(); ++page) {
    WorkerCall next = call;
    reply = co_await call_aside(txn, *reservation.leg.worker, std::move(next), reservation.cancel);
    if (reply.fault != io::Fault::none) co_return after_fault(txn, reservation, reply.fault, sink);
    if (!reply.ok()) break;
    const std::function<void()> filter = [&] {
      if (is_lookup(txn)) keep_own_streams(txn, reply.body);
      call.target = is_lookup(txn) ? "" : keep_own_objects(txn, reply.body, page < kMaxPages);
    };
    co_await txn.services.pool.run_if_large(reply.body.size(), txn.exchange.loop, filter);
  }
  reservation.result = {reply.ok() ? Outcome::ok : Outcome::refused};
  sink.keep_fallback(http::Response{reply.status, std::move(reply.body)}, ReplySink::Cause::other);
  co_return reply.status == 404 ? Next::search : Next::stop;
}

}  // namespace kvroute
