#include "engine/probes/prober.hpp"

#include <nlohmann/json.hpp>

#include "engine/config/event_sources.hpp"
#include "engine/engines/engine_kind.hpp"
#include "engine/probes/models.hpp"

namespace kvroute {
namespace {

// A worker that is down is asked more often, so that it serves as soon as it is back.
constexpr Duration kIntervalWhileDown = std::chrono::milliseconds(500);
constexpr std::size_t kMaxReplyBytes = 16 << 20;
// A busy engine may be slow to answer once or twice. One that refuses connections, or says 503, is down at once.
constexpr unsigned kMissesBeforeDown = 3;
// A list of models is read again one interval later for each this many bytes, unless it stands in for the health check.
constexpr std::size_t kListBytesPerInterval = 8 << 10;
// A health check that generates a token looks for it once a second.
constexpr std::chrono::seconds kLookForToken(1);
constexpr int kIntervalsFresh = 3;

// A page of metrics is large, so a large fleet is scraped more slowly than it is probed.
constexpr std::chrono::milliseconds kScrapeTimePerWorker(20);
constexpr std::size_t kWorkersAtFullPace = 100;

// A worker that says 503, or has closed its port to drain, may still be at work on its requests.
bool is_silence(const http::Fetched& reply) {
  return reply.fault == io::Fault::timeout || reply.fault == io::Fault::unreachable;
}

}  // namespace

io::Task<http::Fetched> Prober::get(const WorkerSpec& worker, std::string_view route, Task& task, Duration leeway) {
  std::string headers;
  http::add_bearer(headers, worker.api_key);
  const http::Call call{.url = &worker.url,
                        .method = "GET",
                        .target = route,
                        .headers = headers,
                        .deadline = io::now() + config_.timeout + leeway,
                        .cancel = &task.periodic.cancel};
  co_return co_await client_.fetch(call, kMaxReplyBytes);
}

io::Task<Time> Prober::step(Task& task) {
  std::shared_ptr<const WorkerSpec> spec;
  dispatcher_.with([&](const Router& router, Time now) {
    const Worker* worker = router.registry().workers().find(task.handle);
    if (worker != nullptr && now <= worker->expires_at) spec = worker->spec;
  });
  if (spec) co_await read_pause(*spec, task);
  if (spec && io::now() >= task.next_listing) co_await probe(*spec, task);
  // It may come back with other flags.
  if (task.misses != 0) task.next_setup = {};
  if (spec && task.misses == 0 && task.silences == 0 && io::now() >= task.next_setup) co_await read_setup(*spec, task);
  if (spec && config_.scrape_metrics && task.misses == 0 && io::now() >= task.next_scrape) co_await scrape(*spec, task);
  if (spec && task.misses == 0 && task.silences == 0) co_await read_version(*spec, task);
  if (spec) follow_events(*spec, task);
  if (spec && task.misses == 0 && !task.is_measuring && !task.periodic.is_stopped()) measure_if_due(task);
  const Time wanted = std::min(task.next_listing, config_.scrape_metrics ? task.next_scrape : kNever);
  const Duration pause = task.misses == 0 ? config_.interval : std::min(config_.interval, kIntervalWhileDown);
  // Workers that can wait long are woken together, since waking costs more than asking.
  const Time together = wanted + (pause - wanted.time_since_epoch() % pause);
  co_return wanted > io::now() + pause ? together : io::now() + pause;
}

io::Task<> Prober::probe(const WorkerSpec& spec, Task& task) {
  const Time asked = io::now();
  if (asked < task.next_large_listing && asked >= task.next_health_check && task.misses == 0) {
    co_await check_health(spec, task);
    co_return;
  }
  const http::Fetched reply = co_await get(spec, "/v1/models", task);
  if (reply.fault == io::Fault::cancelled) co_return;
  co_await note_models(spec, reply, task);
  // A node that registered itself has no health route, and is judged by its heartbeats. So it is asked less and less
  // often, until it registers again.
  if (spec.kind != WorkerKind::configured) {
    note_silence(is_silence(reply), asked, task);
    if (task.silences != 0 && task.silences < kMissesBeforeDown) co_return;
    task.next_listing = io::now() + task.listing_intervals * config_.interval;
    task.listing_intervals =
        reply.ok() ? kIntervalsWithoutRoute : std::min(2 * task.listing_intervals, kIntervalsWithoutRoute);
    co_return;
  }
  if (reply.fault != io::Fault::none || reply.status >= 500 || io::now() < task.next_health_check) {
    note_silence(is_silence(reply), asked, task);
    note_health(spec, reply, task);
    co_return;
  }
  const auto intervals =
      static_cast<int>(std::min<std::size_t>(reply.body.size() / kListBytesPerInterval, kIntervalsWithoutRoute));
  task.next_large_listing = asked + intervals * config_.interval;
  co_await check_health(spec, task);  // Engines list their models even when they are dead or hung.
}

io::Task<> Prober::check_health(const WorkerSpec& spec, Task& task) {
  const bool generates = engine_kind(task.engine).health_generates;
  if (generates && task.paused) {  // It would wait for the pause to end.
    const http::Fetched brief = co_await get(spec, config_.path, task, kLookForToken - config_.timeout);
    task.silences = 0;
    if (brief.fault != io::Fault::cancelled)
      note_health(spec, brief.fault == io::Fault::timeout ? http::Fetched{.status = 200} : brief, task);
    co_return;
  }
  const Time asked = io::now();
  const http::Fetched health = co_await get(spec, config_.path, task, generates ? kLookForToken : Duration());
  if (health.fault == io::Fault::cancelled) co_return;
  const bool has_given_up = generates && health.status == 503 && io::now() > asked + kLookForToken;
  note_silence(is_silence(health) || has_given_up, asked, task);
  if (health.status == 404) task.next_health_check = io::now() + kIntervalsWithoutRoute * config_.interval;
  note_health(spec, health, task);
}

io::Task<> Prober::read_setup(const WorkerSpec& spec, Task& task) {
  const EngineKind& kind = engine_kind(task.engine);
  EngineSetup setup;
  for (const std::string_view route : kind.setup_routes) {
    const http::Fetched reply = co_await get(spec, route, task);
    if (reply.fault != io::Fault::none || reply.status >= 500) co_return;
    if (!reply.ok()) continue;
    setup = kind.read_setup(try_parse_json(reply.body), spec.rank);
    break;
  }
  task.next_setup = io::now() + kIntervalsWithoutRoute * config_.interval;
  task.setup = std::move(setup);
  note_cache(task);
}

// A server's own page knows best what it has. Only its metrics know how much host memory it has really got.
void Prober::note_cache(const Task& task) {
  CacheShape cache = task.setup.cache.gpu_tokens != 0 ? task.setup.cache : task.cache_in_metrics;
  if (cache.host_tokens != 0 && task.cache_in_metrics.host_tokens != 0)
    cache.host_tokens = task.cache_in_metrics.host_tokens;
  dispatcher_.update(task.handle, update::Setup{cache, task.setup.stamps_from_body});
}

void Prober::follow_events(const WorkerSpec& spec, Task& task) {
  const std::optional<EventSource> source = spec.wants_events && !spec.events
                                                ? listed_event_source(spec, task.setup.events, task.setup.replay)
                                                : stated_event_source(spec);
  if (std::exchange(task.source, source) != source) on_source_(task.handle, source, spec.rank);
}

io::Task<> Prober::scrape(const WorkerSpec& spec, Task& task) {
  std::uint64_t ended_before = 0;
  std::size_t fleet_size = 0;
  dispatcher_.with([&](const Router& router, Time) {
    fleet_size = router.registry().workers().all().size();
    if (const Worker* worker = router.registry().workers().find(task.handle))
      ended_before = worker->placements - worker->booked;
  });
  const Time asked = io::now();
  const http::Fetched reply = co_await get(spec, "/metrics", task);
  const std::optional<EngineMetrics> metrics = reply.ok() ? read_engine_metrics(reply.body, spec.rank) : std::nullopt;
  if (!metrics) {
    // Only metrics say that an engine has woken, so a sleeping one is asked again soon, and not kept asleep for ever.
    if (task.asleep && reply.fault != io::Fault::none) co_return;
    note_sleep(spec, false, task);
    task.next_scrape = io::now() + kIntervalsWithoutRoute * config_.interval;
    co_return;
  }
  note_sleep(spec, metrics->asleep, task);
  task.serves_adapters = metrics->max_adapters != 0;
  if (std::exchange(task.instance, metrics->instance).value_or(metrics->instance) != metrics->instance)
    dispatcher_.update(task.handle, update::Replaced{});
  task.cache_in_metrics = metrics->cache;
  note_cache(task);
  if (fleet_size > kWorkersAtFullPace) task.next_scrape = asked + kScrapeTimePerWorker * fleet_size;
  const Time fresh_until = asked + std::max<Duration>(kIntervalsFresh * config_.interval, std::chrono::seconds(1));
  const bool has_restarted = dispatcher_.update(task.handle, update::Metrics{*metrics, ended_before, fresh_until});
  if (has_restarted) task.next_setup = {};
  dispatcher_.update(task.handle, update::WeightSigns{.asked = asked, .metrics = &*metrics, .is_periodic = true});
}

io::Task<> Prober::note_models(const WorkerSpec& spec, const http::Fetched& reply, Task& task) {
  const bool needs_key = reply.status == 401 || reply.status == 403;
  if (!reply.ok() && !needs_key) co_return;
  std::vector<Model> listed = needs_key ? std::vector<Model>() : read_models(try_parse_json(reply.body));
  // Another name may be that of another server, or the same one's for its new weights.
  if (!listed.empty() && (listed.front().id != task.listed_name || listed.front().engine != task.engine)) {
    std::tie(task.listed_name, task.engine) = std::tie(listed.front().id, listed.front().engine);
    task.setup.served_name.clear();
    task.next_setup = {};
    co_await read_setup(spec, task);
  }
  ModelList models = make_model_list(std::move(listed), spec.models, task.serves_adapters, task.setup.served_name);
  const bool has_changed = dispatcher_.update(task.handle, update::Models{spec, std::move(models), needs_key});
  if (!needs_key || !has_changed) co_return;
  log::warn("worker {} answers /v1/models with status {}: {}", spec.id, reply.status,
            spec.api_key.empty() ? "set its api_key_env, or it is offered requests for every model"
                                 : "check the key in its api_key_env");
}

void Prober::note_sleep(const WorkerSpec& spec, bool asleep, Task& task) {
  task.asleep = asleep;
  const bool changed = dispatcher_.update(task.handle, update::Asleep{asleep});
  if (changed) log::info("worker {} is {}", spec.id, asleep ? "asleep" : "awake");
}

void Prober::note_silence(bool is_silent, Time asked, Task& task) {
  if (!is_silent) {
    task.silences = 0;
    return;
  }
  if (++task.silences == 1) task.silent_since = asked;
  if (task.silences < kMissesBeforeDown) return;
  const bool is_frozen = dispatcher_.with([&](const Router& router, Time) {
    const Worker* worker = router.registry().workers().find(task.handle);
    return worker != nullptr && worker->booked != 0 && worker->health.answered_at() <= task.silent_since;
  });
  if (is_frozen) on_frozen_(task.handle, task.silent_since);
  task.silent_since = asked;  // It may have frozen only after its last sign of life.
}

void Prober::note_health(const WorkerSpec& spec, const http::Fetched& reply, Task& task) {
  unsigned& misses = task.misses;
  if (reply.fault == io::Fault::no_room) return;
  const bool down = io::never_connected(reply.fault) || (reply.status >= 502 && reply.status <= 504);
  misses = down || reply.fault != io::Fault::none || reply.status == 500 ? misses + 1 : 0;
  if (misses != 0 && misses < kMissesBeforeDown && !down) return;
  const bool healthy = misses == 0;
  // A port forwarder accepts a connection and closes it while nothing listens behind it.
  const bool is_gone = reply.fault == io::Fault::refused || reply.fault == io::Fault::closed;
  const bool changed =
      dispatcher_.update(task.handle, update::Reachable{healthy, is_gone, healthy ? "" : reply.problem()});
  if (changed && healthy) log::info("worker {} is up", spec.id);
  if (changed && !healthy) log::warn("worker {} is down: {} {}", spec.id, spec.url.text(), reply.problem());
}

}  // namespace kvroute
