#include "engine/knowledge/kv_loader.hpp"

#include <nlohmann/json.hpp>

namespace kvroute {
namespace {

constexpr std::size_t kMaxLoadReplyBytes = 4 << 20;
// A control port that hangs would otherwise cost every request its whole time-out.
constexpr std::uint32_t kSilencesBeforePause = 3;
constexpr std::chrono::seconds kPause(10);

std::string load_request(const Request& request, const Placement& placement, const std::string& model) {
  Json ids = Json::array();
  for (std::size_t i = 0; i < request.knowledge.size(); ++i) {
    if (placement.knowledge.reusable[i]) ids.push_back(request.knowledge[i].text);
  }
  return to_text({{"request_id", placement.booking},
                  {"kdn_addr", placement.knowledge.kdn->url.authority()},
                  {"model", model},
                  {"knowledge_ids", std::move(ids)}});
}

}  // namespace

io::Task<bool> KvLoader::load(http::Client& client, const Request& request, const Placement& placement,
                              io::Cancel& cancel) {
  // The text has been fetched since the decision, and a node may have been replaced meanwhile.
  std::string model = request.model;
  const bool allowed = router_.with([&](Router& router, Time) {
    if (!router.gate_holds(placement)) return false;
    if (model.empty()) model = router.find(placement.handle)->models.match({}).base;
    return true;
  });
  if (!allowed) co_return false;
  if (!request.adapter.empty() && model != request.adapter && !model.ends_with(":" + request.adapter))
    model += ":" + request.adapter;

  const Url control{placement.worker->url.host, placement.worker->control_port};
  const std::string body = load_request(request, placement, model);
  const http::Call call{.url = &control,
                        .target = "/v1/kv/inject_ready",
                        .headers = http::kJsonContentType,
                        .body = body,
                        .deadline = io::now() + timeout_,
                        .cancel = &cancel};
  const http::Fetched reply = co_await client.fetch(call, kMaxLoadReplyBytes);
  if (reply.fault == io::Fault::cancelled) co_return false;
  note_silence(placement, reply.silent());
  ++counters_.kv_loads;
  if (reply.ok()) {
    const Json answer = try_parse_json(reply.body);
    if (answer.is_object() && member(answer, "ok") != false) co_return true;
  }
  ++counters_.kv_loads_failed;
  log::warn("worker {} loaded no KV: its control port {} {}; the request goes on as text", placement.worker->id,
            control.authority(), reply.ok() ? "did not say ok" : reply.problem());
  co_return false;
}

void KvLoader::note_silence(const Placement& placement, bool silent) {
  router_.update(placement.handle, [&](Worker& worker) {
    worker.silent_loads = silent ? worker.silent_loads + 1 : 0;
    if (worker.silent_loads >= kSilencesBeforePause) worker.loads_paused_until = io::now() + kPause;
  });
}

}  // namespace kvroute
