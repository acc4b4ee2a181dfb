#include "engine/probes/weight_signs.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "engine/probes/engine_metrics.hpp"

namespace kvroute {
namespace {

constexpr std::chrono::seconds kGenerationTimeout(120), kSignTimeout(1);
constexpr std::size_t kMaxAnswerBytes = 16 << 20, kMaxLabelBytes = 4096;
constexpr std::array<std::string_view, 3> kVersionRoutes = {kVllmVersionRoute, "/model_info", "/get_model_info"};

struct Asker {
  io::Task<http::Fetched> operator()(std::string route, std::string body) const {
    std::string lines = headers;
    if (!body.empty()) lines += http::kJsonContentType;
    const Time deadline = io::now() + (body.empty() ? timeout : kGenerationTimeout);
    const http::Call call{&url, body.empty() ? "GET" : "POST", route, lines, body, deadline, &cancel};
    co_return co_await client.fetch(call, kMaxAnswerBytes);
  }

  http::Client& client;
  Url url;
  Duration timeout;
  io::Cancel& cancel;
  std::string headers;
};

io::Task<std::optional<EngineMetrics>> read_metrics(const AskEngine& ask, const WorkerSpec& worker) {
  const http::Fetched reply = co_await ask("/metrics", "");
  co_return reply.ok() ? read_engine_metrics(reply.body, worker.rank) : std::nullopt;
}

std::string label_in(const Json& page, const char* key) {
  const Json& label = member(page, key);
  return (label.is_number() ? to_text(label) : text_at(page, key)).substr(0, kMaxLabelBytes);
}

}  // namespace

AskEngine asker_of(http::Client& client, const WorkerSpec& worker, Duration timeout, io::Cancel& cancel) {
  Asker asker{client, worker.url, timeout, cancel};
  http::add_bearer(asker.headers, worker.api_key);
  if (worker.rank) http::add_header(asker.headers, "X-Data-Parallel-Rank", std::to_string(*worker.rank));
  return asker;
}

io::Task<std::optional<VersionPage>> read_version_page(const AskEngine& ask, Engine engine,
                                                       std::string_view known_route) {
  for (const std::string_view route : kVersionRoutes) {
    const Engine owner = route == kVllmVersionRoute ? Engine::vllm : Engine::sglang;
    if (known_route.empty() ? engine != owner && engine != Engine::unnamed : route != known_route) continue;
    const http::Fetched reply = co_await ask(std::string(route), "");
    if (reply.fault != io::Fault::none || reply.status >= 500) co_return std::nullopt;
    const Json page = reply.ok() ? try_parse_json(reply.body) : Json();
    if (page.contains("weight_version") || page.contains("model_path"))
      co_return VersionPage{route, label_in(page, "weight_version"), label_in(page, "model_path")};
  }
  co_return VersionPage();
}

io::Task<bool> check_weight_signs(Dispatcher& dispatcher, http::Client& client, WorkerHandle handle,
                                  io::Cancel& cancel) {
  std::shared_ptr<const WorkerSpec> spec;
  std::string_view route;
  bool is_trained = false;
  dispatcher.with([&](const Router& router, Time) {
    if (const Worker* worker = router.registry().workers().find(handle))
      std::tie(spec, route, is_trained) =
          std::tie(worker->spec, worker->epoch.page.route, worker->epoch.has_new_weights);
  });
  if (route.empty()) co_return false;
  const AskEngine ask = asker_of(client, *spec, kSignTimeout, cancel);
  update::WeightSigns signs{io::now()};
  signs.page = co_await read_version_page(ask, Engine::unnamed, route);
  // A label changes only if the trainer gives one. Metrics are slow to make, and every SGLang server has the page.
  const bool needs_metrics =
      route == kVllmVersionRoute || (is_trained && signs.page && signs.page->version == kUnlabelled);
  std::optional<EngineMetrics> metrics;
  if (needs_metrics) metrics = co_await read_metrics(ask, *spec);
  signs.is_silent = io::now() >= signs.asked + kSignTimeout && (!signs.page || (needs_metrics && !metrics));
  if (metrics) signs.metrics = &*metrics;
  co_return dispatcher.update(handle, std::move(signs));
}

io::Task<bool> has_paused_and_aborted(http::Client& client, const WorkerSpec& worker, Engine engine,
                                      std::optional<double> aborts_before, io::Cancel& cancel) {
  const bool is_vllm = engine == Engine::vllm;
  const AskEngine ask = asker_of(client, worker, kSignTimeout, cancel);
  const char* route = is_vllm ? "/is_paused" : "/ready";
  const http::Fetched reply = co_await ask(route, "");
  const bool is_paused = is_vllm ? member(try_parse_json(reply.body), "is_paused") == true : reply.status == 503;
  if (!is_paused) co_return false;
  // A trainer may also let the running requests finish.
  const std::optional<EngineMetrics> metrics = co_await read_metrics(ask, worker);
  co_return metrics && metrics->aborts&& aborts_before ? *metrics->aborts > *aborts_before : is_vllm;
}

}  // namespace kvroute
