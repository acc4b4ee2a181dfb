#include "engine/probes/prober.hpp"

#include <nlohmann/json.hpp>

#include "engine/config/event_sources.hpp"
#include "engine/probes/engine_metrics.hpp"
#include "engine/probes/models.hpp"
#include "engine/probes/prometheus.hpp"
#include "engine/probes/weight_signs.hpp"

namespace kvroute {
namespace {

// A worker that is down is asked more often, so that it serves as soon as it is back.
constexpr Duration kIntervalWhileDown = std::chrono::milliseconds(500);
constexpr std::size_t kMaxReplyBytes = 16 << 20;
// A busy engine may be slow to answer once or twice. One that refuses connections, or says 503, is down at once.
constexpr unsigned kMissesBeforeDown = 3;
// A list of models is read again one interval later for each this many bytes, unless it stands in for the health check.
constexpr std::size_t kListBytesPerInterval = 8 << 10;
constexpr int kIntervalsFresh = 3;
constexpr int kIntervalsWithoutRoute = 15;
// Weights can be replaced with no sign of it. A spot check shows a large change, and a whole measurement any.
constexpr int kIntervalsPerSpotCheck = 5;
constexpr std::chrono::minutes kMeasureLife(5);

// A page of metrics is large, so a large fleet is scraped more slowly than it is probed.
constexpr std::chrono::milliseconds kScrapeTimePerWorker(20);
constexpr std::size_t kWorkersAtFullPace = 100;

}  // namespace

io::Task<http::Fetched> Prober::get(const WorkerSpec& worker, std::string_view route, Task& task) {
  std::string headers;
  http::add_bearer(headers, worker.api_key);
  const http::Call call{.url = &worker.url,
                        .method = "GET",
                        .target = route,
                        .headers = headers,
                        .deadline = io::now() + config_.timeout,
                        .cancel = &task.periodic.cancel};
  co_return co_await client_.fetch(call, kMaxReplyBytes);
}

io::Task<Time> Prober::step(Task& task) {
  std::shared_ptr<const WorkerSpec> spec;
  dispatcher_.with([&](const Router& router, Time now) {
    const Worker* worker = router.registry().workers().find(task.handle);
    if (worker != nullptr && now <= worker->expires_at) spec = worker->spec;
  });
  if (spec && io::now() >= task.next_listing) co_await probe(*spec, task);
  if (spec && config_.scrape_metrics && task.misses == 0 && io::now() >= task.next_scrape) co_await scrape(*spec, task);
  if (spec && task.misses == 0 && task.silences == 0) co_await read_version(*spec, task);
  if (spec) co_await find_events(*spec, task);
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
  note_models(spec, reply, task);
  note_silence(reply, asked, task);
  // A node that registered itself has no health route, and is judged by its heartbeats. So it is asked less and less
  // often, until it registers again.
  if (spec.kind != WorkerKind::configured) {
    if (task.silences != 0 && task.silences < kMissesBeforeDown) co_return;
    task.next_listing = io::now() + task.listing_intervals * config_.interval;
    task.listing_intervals =
        reply.ok() ? kIntervalsWithoutRoute : std::min(2 * task.listing_intervals, kIntervalsWithoutRoute);
    co_return;
  }
  if (reply.fault != io::Fault::none || reply.status >= 500 || io::now() < task.next_health_check) {
    note_health(spec, reply, task);
    co_return;
  }
  const auto intervals =
      static_cast<int>(std::min<std::size_t>(reply.body.size() / kListBytesPerInterval, kIntervalsWithoutRoute));
  task.next_large_listing = asked + intervals * config_.interval;
  co_await check_health(spec, task);  // vLLM lists its models even when its engine is dead.
}

io::Task<> Prober::check_health(const WorkerSpec& spec, Task& task) {
  const http::Fetched health = co_await get(spec, config_.path, task);

  if (health.status == 404) task.next_health_check = io::now() + kIntervalsWithoutRoute * config_.interval;
  if (health.fault != io::Fault::cancelled) note_health(spec, health, task);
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
  const bool has_restarted = metrics->prompt_tokens < task.prompt_tokens;
  task.prompt_tokens = metrics->prompt_tokens;
  if (std::exchange(task.instance, metrics->instance).value_or(metrics->instance) != metrics->instance)
    dispatcher_.update(task.handle, update::Replaced{});
  if (has_restarted) task.next_source_listing = {};
  if (fleet_size > kWorkersAtFullPace) task.next_scrape = asked + kScrapeTimePerWorker * fleet_size;
  const Time fresh_until = asked + std::max<Duration>(kIntervalsFresh * config_.interval, std::chrono::seconds(1));
  dispatcher_.update(task.handle, update::Metrics{*metrics, ended_before, fresh_until, has_restarted});
  dispatcher_.update(task.handle, update::WeightSigns{.asked = asked, .metrics = &*metrics, .is_periodic = true});
}

io::Task<> Prober::read_version(const WorkerSpec& spec, Task& task) {
  Engine engine = Engine::other;
  std::string_view route;
  bool is_unmeasured = false;
  dispatcher_.with([&](const Router& router, Time) {
    const Worker* worker = router.registry().workers().find(task.handle);
    if (worker == nullptr || spec.kind == WorkerKind::proxy) return;
    std::tie(engine, route) = std::pair(worker->models.engine(), worker->epoch.page.route);
    is_unmeasured = worker->epoch.number != task.measured_epoch;
  });
  const Time asked = io::now();
  if (route.empty() && !is_unmeasured && asked < task.next_version_page) co_return;
  const AskEngine ask = asker_of(client_, spec, config_.timeout, task.periodic.cancel);
  const std::optional<VersionPage> page = co_await read_version_page(ask, engine, route);
  if (page && page->route.empty()) task.next_version_page = asked + kIntervalsWithoutRoute * config_.interval;
  dispatcher_.update(task.handle, update::WeightSigns{asked, page});
}

io::Task<> Prober::find_events(const WorkerSpec& spec, Task& task) {
  const bool asks = spec.wants_events && !spec.events;
  // It may come back with other flags.
  if (task.misses != 0) task.next_source_listing = {};
  if (asks && task.misses == 0 && task.silences == 0 && io::now() >= task.next_source_listing) {
    const http::Fetched reply = co_await get(spec, "/kv_event_sources", task);
    if (reply.fault == io::Fault::none && reply.status < 500)
      task.listed_source = reply.ok() ? listed_event_source(spec, try_parse_json(reply.body)) : std::nullopt;
    task.next_source_listing = io::now() + kIntervalsWithoutRoute * config_.interval;
  }
  const std::optional<EventSource> source = asks ? task.listed_source : stated_event_source(spec);
  if (std::exchange(task.source, source) != source) on_source_(task.handle, source, spec.rank);
}

void Prober::measure_soon(WorkerHandle handle) {
  if (const std::shared_ptr<Task> task = find(handle)) task->periodic.wake();
}

void Prober::measure_if_due(Task& task) {
  TraitsOrder order{.timeout = config_.timeout};
  dispatcher_.with([&](const Router& router, Time now) {
    const Worker* worker = router.registry().workers().find(task.handle);
    if (worker == nullptr) return;
    const GatePolicy& policy = router.settings().gate;
    const EngineTraits* traits = worker->epoch.traits.get();
    if (std::exchange(task.measured_epoch, worker->epoch.number) != worker->epoch.number && traits == nullptr)
      std::tie(task.failed_measures, task.next_measure) = std::pair(0U, now);
    const bool is_wanted =
        worker->spec->transfer.connector != Connector::none || covers(policy.resumes, worker->models.engine());
    if (!is_wanted || worker->asleep || !worker->healthy) return;
    order.model = worker->models.match({}).canonical;
    order.wants_weights = policy.measures_weights;
    order.is_first_try = task.failed_measures == 0;
    if (order.wants_weights) order.adapters = adapters_to_weigh(*worker);
    const bool lacks_weights = traits != nullptr && !traits->was_weighed && order.wants_weights;
    if (now < task.next_measure && !(lacks_weights && order.is_first_try)) {
      if (traits == nullptr || !traits->weights || traits->has_slots || !order.wants_weights) return;
      order.extent =
          has_just(*traits, order.adapters) ? TraitsOrder::Extent::spot_check : TraitsOrder::Extent::adapters;
      if (order.extent == TraitsOrder::Extent::spot_check && now < task.next_spot_check) return;
      order.prompt = task.spot_checks++ % kSignaturePrompts.size();
    }
    order.worker = worker->spec;
    order.epoch = worker->epoch;
  });
  // Beside the health checks, since it waits for the engine.
  if (order.worker) client_.loop().spawn(measure(find(task.handle), std::move(order)));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a coroutine must own them.
io::Task<> Prober::measure(std::shared_ptr<Task> task, TraitsOrder order) {
  task->is_measuring = true;
  ++measuring_;
  Measurement found = co_await probe_traits(client_, order, task->periodic.cancel);
  // A signature that was taken across an update is of no weights at all.
  if (found.traits) co_await check_weight_signs(dispatcher_, client_, task->handle, task->periodic.cancel);
  task->is_measuring = false;
  --measuring_;
  task->next_spot_check = io::now() + kIntervalsPerSpotCheck * config_.interval;
  if (found.traits) {
    task->failed_measures = 0;
    if (order.extent != TraitsOrder::Extent::adapters) task->next_measure = io::now() + kMeasureLife;
    if (found.traits->has_slots) task->next_measure = kNever;  // It would push a conversation out.
    if (found.traits->has_refused_weighing) task->next_measure = io::now() + kIntervalsWithoutRoute * config_.interval;
    auto traits = std::make_shared<const EngineTraits>(*std::move(found.traits));
    dispatcher_.update(task->handle, update::Traits{order.epoch.number, std::move(traits), found.has_moved});
  } else if (!found.problem.empty() && !task->periodic.is_stopped()) {
    if (task->failed_measures == 0)
      log::warn("worker {} cannot be measured for the gate: {}", order.worker->id, found.problem);
    task->next_measure =
        io::now() + config_.interval * std::min<int>(static_cast<int>(++task->failed_measures), kIntervalsWithoutRoute);
  }
}

void Prober::note_models(const WorkerSpec& spec, const http::Fetched& reply, const Task& task) {
  const bool needs_key = reply.status == 401 || reply.status == 403;
  if (!reply.ok() && !needs_key) return;
  ModelList models =
      needs_key ? ModelList() : read_model_list(try_parse_json(reply.body), spec.models, task.serves_adapters);
  const bool has_changed = dispatcher_.update(task.handle, update::Models{spec, std::move(models), needs_key});
  if (!needs_key || !has_changed) return;
  log::warn("worker {} answers /v1/models with status {}: {}", spec.id, reply.status,
            spec.api_key.empty() ? "set its api_key_env, or it is offered requests for every model"
                                 : "check the key in its api_key_env");
}

void Prober::note_sleep(const WorkerSpec& spec, bool asleep, Task& task) {
  task.asleep = asleep;
  const bool changed = dispatcher_.update(task.handle, update::Asleep{asleep});
  if (changed) log::info("worker {} is {}", spec.id, asleep ? "asleep" : "awake");
}

// A worker that says 503, or has closed its port to drain, may still be at work on its requests.
void Prober::note_silence(const http::Fetched& reply, Time asked, Task& task) {
  if (reply.fault != io::Fault::timeout && reply.fault != io::Fault::unreachable) {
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
