// A trainer's calls: aborts, sessions, pauses and new weights. They wait in no queue and are booked nowhere.
#include <nlohmann/json.hpp>
#include <set>

#include "base/random_hex.hpp"
#include "base/text.hpp"
#include "engine/pipeline/engine_call.hpp"
#include "engine/pipeline/ownership.hpp"
#include "engine/pipeline/phases.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kCallsAtOnce = 256;
constexpr std::chrono::seconds kWaitForDownServer(1);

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

// vLLM's route takes a missing list for all.
bool aborts_all(std::string_view path, const Json& body) {
  if (path.ends_with("s")) return !member(body, "request_ids").is_array() || body["request_ids"].empty();
  return !member(body, "abort_all").is_null() && body["abort_all"] != false;
}

// Returns false, with the error in the sink, if the call is not to be made.
bool prepare_for_all(Transaction& txn, const std::vector<Addressee>& servers, ReplySink& sink) {
  std::string& body = txn.exchange.body;
  const std::string path = percent_decoded(txn.exchange.head.path());
  if (path == "/open_session" && txn.scan.is_json && !txn.scan.names_session) {  // Or each would make up its own.
    const MemberEdit edit{MemberEdit::Kind::set, "session_id", json_string(tagged(txn, random_hex(32)))};
    body = edit_members(body, {&edit, 1});
  }
  if (path.ends_with("_session")) return true;
  if (path.find("/abort_request") == std::string::npos) {
    std::set<std::string_view> models = {""};
    for (const Addressee& server : servers) models.insert(server.model);
    if (models.size() <= 2) return true;
    sink.keep_fallback(
        {400, "model_required", "The fleet has several models. Name the one whose servers are meant.", "model"});
    return false;
  }
  const bool is_all = aborts_all(path, try_parse_json(body));
  if (is_all && txn.is_keyed()) {
    sink.keep_fallback(
        {403, "route_closed", "A tenant may not abort all requests. Name those that are to be aborted."});
    return false;
  }
  txn.services.accounts.aborts.note(txn.who.name, body, is_all && txn.scan.request.model.empty(), io::now());
  return true;
}

// The highest goes to the client. A server that is down, or of another engine, fails nobody.
int weight_of(const http::Fetched& reply, const Addressee& server) {
  if (reply.ok()) return 2;
  if (server.is_down) return 0;
  return reply.fault == io::Fault::none && (reply.status == 404 || reply.status == 405) ? 1 : 3;
}

}  // namespace

io::Task<> call_all_servers(Transaction& txn, ReplySink& sink) {
  const std::vector<Addressee> servers = servers_for(txn);
  if (!prepare_for_all(txn, servers, sink)) co_return;
  sink.keep_fallback({503, "no_worker", "There is no worker to pass this call on to."});
  std::size_t succeeded = 0;
  int heaviest = -1;
  const WorkerSpec* answerer = nullptr;
  for (std::size_t first = 0; first < servers.size(); first += kCallsAtOnce) {
    const std::span batch = std::span(servers).subspan(first, std::min(kCallsAtOnce, servers.size() - first));
    std::deque<io::Cancel> cancels;
    std::deque<io::Task<http::Fetched>> calls;
    for (const Addressee& server : batch) {
      WorkerCall call = call_as_sent(txn, *server.spec, 0);
      if (server.is_down) call.stalled_at = io::now() + kWaitForDownServer;
      calls.push_back(call_aside(txn, *server.spec, std::move(call), cancels.emplace_back(&txn.cancel)));
      calls.back().start();
    }
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const io::Task<http::Fetched>& call = calls[i];
      http::Fetched reply = co_await call;
      succeeded += reply.ok() ? 1 : 0;
      if (weight_of(reply, batch[i]) <= heaviest) continue;
      heaviest = weight_of(reply, batch[i]);
      answerer = batch[i].spec.get();
      if (reply.fault != io::Fault::none) {
        sink.keep_fallback(worker_error(*answerer, reply.fault));
      } else {
        sink.keep_fallback(http::Response{reply.status, std::move(reply.body)}, ReplySink::Cause::other);
      }
    }
  }
  if (answerer != nullptr) sink.add_header("x-kvroute-worker", answerer->id);
  sink.add_header("x-kvroute-servers", fmt::format("{}/{}", succeeded, servers.size()));
}

bool was_aborted(Transaction& txn, ReplySink& sink) {
  const Scan& scan = txn.scan;
  if (txn.config.routes.empty() || !txn.route.writes_tokens() ||
      !txn.services.accounts.aborts.has_named(txn.who.name, scan.rid, txn.arrived))
    return false;
  if (txn.route.api != Api::generate || scan.request.streamed) {
    sink.keep_fallback({400, "aborted", "The request was aborted before it reached a worker."});
    return true;
  }
  // As SGLang answers for a request that is aborted in its own queue.
  const Json meta = {{"id", scan.rid},
                     {"finish_reason", {{"type", "abort"}, {"message", "Abort in waiting queue"}}},
                     {"prompt_tokens", 0},
                     {"completion_tokens", 0}};
  sink.keep_fallback(http::Response{200, to_text({{"text", ""}, {"output_ids", Json::array()}, {"meta_info", meta}})},
                     ReplySink::Cause::other);
  return true;
}

}  // namespace kvroute
