#include "engine/probes/weight_signs.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "engine/engines/engine_kind.hpp"

namespace kvroute {
namespace {

constexpr std::chrono::seconds kGenerationTimeout(120);
constexpr std::size_t kMaxAnswerBytes = 16 << 20, kMaxLabelBytes = 4096;

struct Asker {
  io::Task<http::Fetched> operator()(std::string route, std::string body) const {
    http::Fetched reply = co_await call(route, body, rank);
    const bool is_refused = reply.status == 400 && rank && local_rank != rank &&
                            says_no_such_rank(text_at(member(try_parse_json(reply.body), "error"), "message"), *rank);
    if (is_refused) reply = co_await call(route, body, local_rank);
    co_return reply;
  }

  io::Task<http::Fetched> call(const std::string& route, const std::string& body,
                               std::optional<std::uint32_t> number) const {
    std::string lines = headers;
    if (number) http::add_header(lines, kRankHeader, std::to_string(*number));
    if (!body.empty()) lines += http::kJsonContentType;
    const Time deadline = io::now() + (body.empty() ? timeout : kGenerationTimeout);
    const http::Call request{&url, body.empty() ? "GET" : "POST", route, lines, body, deadline, &cancel};
    co_return co_await client.fetch(request, kMaxAnswerBytes);
  }

  http::Client& client;
  Url url;
  Duration timeout;
  io::Cancel& cancel;
  std::string headers;
  std::optional<std::uint32_t> rank;
  std::uint32_t local_rank = 0;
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
  if (worker.rank) asker.rank = worker.rank_for_header();
  asker.local_rank = worker.local_rank;
  return asker;
}

io::Task<std::optional<VersionPage>> read_version_page(const AskEngine& ask, Engine engine,
                                                       std::string_view known_route) {
  for (const std::string_view route : known_route.empty() ? std::span(engine_kind(engine).version_routes)
                                                          : std::span<const std::string_view>(&known_route, 1)) {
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
  const bool needs_metrics = engine_with_version_route(route).has_them_only_to_train ||
                             (is_trained && signs.page && signs.page->version == kUnlabelled);
  std::optional<EngineMetrics> metrics;
  if (needs_metrics) metrics = co_await read_metrics(ask, *spec);
  signs.is_silent = io::now() >= signs.asked + kSignTimeout && (!signs.page || (needs_metrics && !metrics));
  if (metrics) signs.metrics = &*metrics;
  co_return dispatcher.update(handle, std::move(signs));
}

io::Task<std::optional<bool>> is_paused(const AskEngine& ask, const EngineKind& kind) {
  if (kind.says_paused == nullptr) co_return false;
  const http::Fetched reply = co_await ask(std::string(kind.pause_route), "");
  if (reply.fault != io::Fault::none) co_return std::nullopt;
  co_return kind.says_paused(reply.status, try_parse_json(reply.body));
}

io::Task<std::string> ask_for_version(Dispatcher& dispatcher, http::Client& client, const Leg& leg,
                                      io::Cancel& cancel) {
  const AskEngine ask = asker_of(client, *leg.worker, kSignTimeout, cancel);
  update::WeightSigns signs{io::now()};
  signs.page = co_await read_version_page(ask, leg.engine, leg.version_route);
  std::string version = signs.page ? signs.page->version : "";
  dispatcher.update(leg.handle, std::move(signs));
  co_return version;
}

io::Task<bool> has_paused_and_aborted(http::Client& client, const WorkerSpec& worker, std::string_view version_route,
                                      std::optional<double> aborts_before, io::Cancel& cancel) {
  const AskEngine ask = asker_of(client, worker, kSignTimeout, cancel);
  const EngineKind& kind = engine_with_version_route(version_route);
  const std::optional<bool> has_paused = co_await is_paused(ask, kind);
  if (!has_paused.value_or(false)) co_return false;
  // A trainer may also let the running requests finish.
  const std::optional<EngineMetrics> metrics = co_await read_metrics(ask, worker);
  const bool is_counted = metrics && metrics->aborts && aborts_before;
  co_return is_counted ? *metrics->aborts > *aborts_before : kind.has_them_only_to_train;
}

}  // namespace kvroute
