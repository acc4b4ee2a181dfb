#include "engine/probes/prober.hpp"

#include <nlohmann/json.hpp>

#include "fingerprint/json.hpp"

namespace kvroute {
namespace {

constexpr Duration kProbeTimeout = std::chrono::seconds(5);
// A worker that is down is asked more often, so that it serves as soon as it is back.
constexpr Duration kIntervalWhileDown = std::chrono::milliseconds(500);
constexpr std::size_t kMaxReplyBytes = 16 << 20;
// A busy engine may be slow to answer once or twice. One that refuses connections, or says 503, is down at once.
constexpr unsigned kMissesBeforeDown = 3;

std::vector<Model> read_models(const std::string& body) {
  std::vector<Model> models;
  const Json reply = try_parse_json(body);
  const Json& cards = member(reply, "data");
  if (!cards.is_array()) return models;
  for (const Json& card : cards) {
    const Json& id = member(card, "id");
    const Json& parent = member(card, "parent");
    if (!id.is_string()) continue;
    models.push_back({id.get<std::string>(), parent.is_string() ? parent.get<std::string>() : "", to_text(card)});
  }
  return models;
}

}  // namespace

void Prober::watch(WorkerHandle handle) {
  ++untried_;
  client_.loop().spawn(keep_probing(handle));
}

io::Task<http::Fetched> Prober::get(const WorkerSpec& worker, std::string_view route) {
  std::string headers;
  if (!worker.api_key.empty()) http::add_header(headers, "Authorization", "Bearer " + worker.api_key);
  const http::Call call{
      .url = &worker.url, .method = "GET", .target = route, .headers = headers, .deadline = io::now() + kProbeTimeout};
  co_return co_await client_.fetch(call, kMaxReplyBytes);
}

io::Task<> Prober::keep_probing(WorkerHandle handle) {
  unsigned misses = 0;
  for (bool first = true, running = true; running; first = false) {
    std::shared_ptr<const WorkerSpec> spec;
    router_.update(handle, [&](const Worker& worker) { spec = worker.spec; });
    if (!spec) co_return;

    const http::Fetched reply = co_await get(*spec, "/v1/models");
    if (client_.loop().stopping()) co_return;
    std::vector<Model> models = reply.ok() && spec->models.empty() ? read_models(reply.body) : std::vector<Model>();
    if (!models.empty()) {
      router_.update(handle, [&](Worker& worker) {
        if (worker.spec->url == spec->url) worker.models.swap(models);
      });
    }
    // A node that registered itself has no health route, and is judged by its heartbeats.
    if (spec->kind == WorkerKind::configured) note_health(handle, *spec, reply, misses);
    if (first) --untried_;
    running = co_await client_.loop().sleep_until(io::now() +
                                                  (misses == 0 ? interval_ : std::min(interval_, kIntervalWhileDown)));
  }
}

void Prober::note_health(WorkerHandle handle, const WorkerSpec& spec, const http::Fetched& reply, unsigned& misses) {
  const bool down = reply.fault == io::Fault::unreachable || (reply.status >= 502 && reply.status <= 504);
  misses = down || reply.fault != io::Fault::none ? misses + 1 : 0;
  if (misses != 0 && misses < kMissesBeforeDown && !down) return;
  const bool healthy = misses == 0;
  bool changed = false;
  router_.update(handle, [&](Worker& worker) { changed = std::exchange(worker.healthy, healthy) != healthy; });
  if (changed && healthy) log::info("worker {} is up", spec.id);
  if (changed && !healthy) log::warn("worker {} is down: {} {}", spec.id, spec.url.text(), reply.problem());
}

}  // namespace kvroute
