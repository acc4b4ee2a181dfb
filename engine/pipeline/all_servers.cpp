// A trainer's calls: aborts, sessions, pauses and new weights. They wait in no queue and are booked nowhere.
#include <nlohmann/json.hpp>
#include <set>

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "engine/pipeline/engine_call.hpp"
#include "engine/pipeline/open_transactions.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/pipeline/phases.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kCallsAtOnce = 256;
// An engine takes an abort or a session's call at once. A change of its state may take minutes.
constexpr std::chrono::seconds kWaitForDownServer(1), kWaitForServer(10);

struct Addressee {
  std::shared_ptr<const WorkerSpec> spec;
  bool is_down;
  std::string model;  // Empty if it is unknown.
};

// One that is taken for down may still be at work on a request.
std::vector<Addressee> servers_for(const Transaction& txn) {
  const Request& request = txn.scan.request;
  std::vector<Addressee> servers;
  std::set<std::string> urls;
  txn.services.dispatcher.with([&](const Router& router, Time now) {
    for (const Worker* worker : router.registry().workers().all()) {
      const WorkerSpec& spec = *worker->spec;
      const bool is_meant = spec.kind != WorkerKind::proxy && spec.has_labels(request.required_labels) &&
                            (request.model.empty() || may_serve(*worker, request.model_request(), ModelFit::base_only));
      if (is_meant && now <= worker->expires_at && urls.insert(spec.url.text()).second)
        servers.push_back({worker->spec, !worker->healthy, std::string(worker->models.match({}).canonical)});
    }
  });
  return servers;
}

bool is_about_requests(std::string_view path) {
  return path.ends_with("_session") || path.find("/abort_request") != std::string_view::npos;
}

std::optional<ApiError> prepare_abort(Transaction& txn, std::string_view path) {
  const Json body = try_parse_json(txn.exchange.body);
  if (!body.is_object()) return ApiError{400, "invalid_json", "The body must be a JSON object."};
  // vLLM's route takes a missing list for all, and its ids do not show whose they are.
  const bool is_vllms = path.ends_with("s");
  const bool is_all = is_vllms ? member(body, "request_ids").empty()
                               : !member(body, "abort_all").is_null() && body["abort_all"] != false;
  if ((is_all || is_vllms) && txn.is_keyed())
    return ApiError{403, "route_closed", "A tenant may abort only its own requests, by their rid at /abort_request."};
  txn.services.accounts.aborts.note(txn.who.name, txn.exchange.body, io::now());
  txn.services.on_data_threads([abort = Abort{is_all, std::string(txn.who.name), txn.scan.request.model,
                                              text_at(body, "rid"), io::now()}] { abort_open_transactions(abort); });
  return std::nullopt;
}

// With an error, the call is not made.
std::optional<ApiError> prepare_for_all(Transaction& txn, std::string_view path,
                                        const std::vector<Addressee>& servers) {
  if (servers.empty()) {
    const std::string& model = txn.scan.request.model;
    return ApiError{
        503, "no_worker",
        model.empty() ? "There is no worker." : fmt::format("No worker has the model '{}'.", printable(model))};
  }
  if (path == "/open_session" && txn.scan.is_json && !txn.scan.names_session) {  // Or each would make up its own.
    const MemberEdit edit{MemberEdit::Kind::set, "session_id", json_string(tagged(txn, random_hex(32)))};
    txn.exchange.body = edit_members(txn.exchange.body, {&edit, 1});
  }
  if (is_about_requests(path)) return path.ends_with("_session") ? std::nullopt : prepare_abort(txn, path);
  std::set<std::string_view> models = {""};
  for (const Addressee& server : servers) models.insert(server.model);
  if (models.size() <= 2) return std::nullopt;
  return ApiError{400, "model_required", "The fleet has several models. Name the one whose servers are meant.",
                  "model"};
}

// The highest goes to the client. A server of another engine fails nobody, nor does a dead one that has no request.
int weight_of(const http::Fetched& reply, bool may_be_gone) {
  if (reply.ok()) return 2;
  if (reply.fault != io::Fault::none) return may_be_gone ? 0 : 3;
  return reply.status == 404 || reply.status == 405 ? 1 : 3;
}

}  // namespace

io::Task<> call_all_servers(Transaction& txn, ReplySink& sink) {
  const std::string path = percent_decoded(txn.exchange.head.path());
  const std::vector<Addressee> servers = servers_for(txn);
  if (const std::optional<ApiError> error = prepare_for_all(txn, path, servers)) co_return sink.keep_fallback(*error);
  const bool is_quick = is_about_requests(path);
  std::size_t succeeded = 0, answerer = 0;
  int heaviest = -1;
  for (std::size_t first = 0; first < servers.size(); first += kCallsAtOnce) {
    std::deque<io::Task<http::Fetched>> calls;
    for (const Addressee& server : std::span(servers).subspan(first, std::min(kCallsAtOnce, servers.size() - first))) {
      WorkerCall call = call_as_sent(txn, *server.spec, 0);
      if (is_quick) call.stalled_at = io::now() + (server.is_down ? kWaitForDownServer : kWaitForServer);
      // A client that leaves must not leave the fleet half changed.
      calls.push_back(call_aside(txn, *server.spec, std::move(call), txn.routers_stop));
      calls.back().start();
    }
    for (std::size_t i = first; const io::Task<http::Fetched>& call : calls) {
      const Addressee& server = servers[i++];
      http::Fetched reply = co_await call;
      succeeded += reply.ok() ? 1 : 0;
      if (!reply.ok() && !is_quick) log::warn("worker {} {} at {}", server.spec->id, reply.problem(), path);
      const int weight = weight_of(reply, is_quick && server.is_down);
      if (weight <= heaviest) continue;
      std::tie(heaviest, answerer) = std::pair(weight, i - 1);
      if (reply.fault != io::Fault::none) {
        sink.keep_fallback(worker_error(*server.spec, reply.fault));
      } else {
        sink.keep_fallback(http::Response{reply.status, std::move(reply.body)}, ReplySink::Cause::other);
      }
    }
  }
  sink.add_header("x-kvroute-worker", servers[answerer].spec->id);
  sink.add_header("x-kvroute-servers", fmt::format("{}/{}", succeeded, servers.size()));
}

void answer_as_aborted(const Transaction& txn, ReplySink& sink) {
  const Scan& scan = txn.scan;
  if (txn.route.api != Api::generate || scan.request.streamed || scan.rids.size() > 1 || scan.choices > 1)
    return sink.keep_fallback({400, "aborted", "The request was aborted before it reached a worker."});
  // As SGLang answers for a request that is aborted in its own queue.
  const Json meta = {{"id", scan.rids.empty() ? "" : scan.rids.front()},
                     {"finish_reason", {{"type", "abort"}, {"message", "Abort in waiting queue"}}},
                     {"prompt_tokens", 0},
                     {"completion_tokens", 0}};
  sink.keep_fallback(http::Response{200, to_text({{"text", ""}, {"output_ids", Json::array()}, {"meta_info", meta}})},
                     ReplySink::Cause::other);
}

}  // namespace kvroute
