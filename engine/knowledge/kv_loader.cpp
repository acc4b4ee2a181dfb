#include "engine/knowledge/kv_loader.hpp"

#include <nlohmann/json.hpp>

namespace kvroute {
namespace {

constexpr std::size_t kMaxLoadReplyBytes = 4 << 20;
std::string load_request(const Request& request, const Leg& leg, const KvGrant& grant, const std::string& model) {
  Json ids = Json::array();
  for (std::size_t i = 0; i < request.knowledge.size(); ++i) {
    if (grant.covers(i)) ids.push_back(request.knowledge[i].text);
  }
  return to_text({{"request_id", leg.booking},
                  {"kdn_addr", leg.knowledge.kdn->url.authority()},
                  {"model", model},
                  {"knowledge_ids", std::move(ids)}});
}

}  // namespace

io::Task<bool> KvLoader::load(http::Client& client, const Request& request, const Leg& leg, const KvGrant& grant,
                              io::Cancel& cancel) {
  // The text has been fetched since the decision, and a node may have been replaced meanwhile.
  std::string model = request.model;
  const bool allowed = dispatcher_.with([&](const Router& router, Time) {
    if (!grant.still_holds(router.registry())) return false;
    if (model.empty()) model = router.registry().workers().find(leg.handle)->models.match({}).base;
    return true;
  });
  if (!allowed) co_return false;
  if (!request.adapter.empty() && model != request.adapter && !model.ends_with(":" + request.adapter))
    model += ":" + request.adapter;

  const Url control{leg.worker->url.host, leg.worker->control_port};
  const std::string body = load_request(request, leg, grant, model);
  const http::Call call{.url = &control,
                        .target = "/v1/kv/inject_ready",
                        .headers = http::kJsonContentType,
                        .body = body,
                        .deadline = io::now() + timeout_,
                        .cancel = &cancel};
  const http::Fetched reply = co_await client.fetch(call, kMaxLoadReplyBytes);
  if (reply.fault == io::Fault::cancelled) co_return false;
  dispatcher_.update(leg.handle, update::KvLoadEnded{reply.silent()});
  ++counters_.kv_loads;
  if (reply.ok()) {
    const Json answer = try_parse_json(reply.body);
    if (answer.is_object() && member(answer, "ok") != false) co_return true;
  }
  ++counters_.kv_loads_failed;
  log::warn("worker {} loaded no KV: its control port {} {}; the request goes on as text", leg.worker->id,
            control.authority(), reply.ok() ? "did not say ok" : reply.problem());
  co_return false;
}

}  // namespace kvroute
