#include "engine/probes/prober.hpp"

#include <nlohmann/json.hpp>

#include "engine/probes/engine_metrics.hpp"
#include "engine/probes/models.hpp"
#include "engine/probes/prometheus.hpp"

namespace kvroute {
namespace {

// A worker that is down is asked more often, so that it serves as soon as it is back.
constexpr Duration kIntervalWhileDown = std::chrono::milliseconds(500);
constexpr std::size_t kMaxReplyBytes = 16 << 20;
// A busy engine may be slow to answer once or twice. One that refuses connections, or says 503, is down at once.
constexpr unsigned kMissesBeforeDown = 3;
constexpr int kIntervalsFresh = 3;
constexpr int kIntervalsWithoutRoute = 15;

// A page of metrics is large, so a large fleet is scraped more slowly than it is probed.
constexpr std::chrono::milliseconds kScrapeTimePerWorker(20);
constexpr std::size_t kWorkersAtFullPace = 100;

}  // namespace

void Prober::watch(WorkerHandle handle, bool again) {
  if (Tasks::Shared task = tasks_.add(client_.loop(), handle, again)) {
    client_.loop().spawn(keep_probing(handle, std::move(task)));
  } else if (again) {
    tasks_.find(handle)->next_listing = {};
    tasks_.find(handle)->listing_intervals = 1;
  }
}

io::Task<http::Fetched> Prober::get(const WorkerSpec& worker, std::string_view route, io::Cancel& cancel) {
  std::string headers;
  http::add_bearer(headers, worker.api_key);
  const http::Call call{.url = &worker.url,
                        .method = "GET",
                        .target = route,
                        .headers = headers,
                        .deadline = io::now() + config_.timeout,
                        .cancel = &cancel};
  co_return co_await client_.fetch(call, kMaxReplyBytes);
}

io::Task<> Prober::keep_probing(WorkerHandle handle, Tasks::Shared task) {
  while (!task->cancel.requested() && !client_.loop().stopping()) {
    std::shared_ptr<const WorkerSpec> spec;
    router_.with([&](const Router& router, Time now) {
      const Worker* worker = router.registry().workers().find(handle);
      if (worker != nullptr && now <= worker->expires_at) spec = worker->spec;
    });
    if (spec && io::now() >= task->next_listing) co_await probe(handle, *spec, *task);
    if (spec && config_.scrape_metrics && task->misses == 0 && io::now() >= task->next_scrape)
      co_await scrape(handle, *spec, *task);
    task->tried = true;
    const Time wanted = std::min(task->next_listing, config_.scrape_metrics ? task->next_scrape : kNever);
    const Duration pause = task->misses == 0 ? config_.interval : std::min(config_.interval, kIntervalWhileDown);
    // Those that can wait long are woken together, since waking costs more than asking.
    const Time together = wanted + (pause - wanted.time_since_epoch() % pause);
    co_await task->wake.wait(wanted > io::now() + pause ? together : io::now() + pause);
  }
}

io::Task<> Prober::probe(WorkerHandle handle, const WorkerSpec& spec, Tasks::Task& task) {
  const http::Fetched reply = co_await get(spec, "/v1/models", task.cancel);
  if (reply.fault == io::Fault::cancelled) co_return;
  note_models(handle, spec, reply, task);
  // A node that registered itself has no health route, and is judged by its heartbeats. So it is asked less and less
  // often, until it registers again.
  if (spec.kind != WorkerKind::configured) {
    task.next_listing = io::now() + task.listing_intervals * config_.interval;
    task.listing_intervals =
        reply.ok() ? kIntervalsWithoutRoute : std::min(2 * task.listing_intervals, kIntervalsWithoutRoute);
    co_return;
  }
  if (reply.fault != io::Fault::none || reply.status >= 500 || io::now() < task.next_health_check) {
    note_health(handle, spec, reply, task.misses);
    co_return;
  }
  // vLLM lists its models even when its engine is dead.
  const http::Fetched health = co_await get(spec, config_.path, task.cancel);
  if (health.status == 404) task.next_health_check = io::now() + kIntervalsWithoutRoute * config_.interval;
  if (health.fault != io::Fault::cancelled) note_health(handle, spec, health, task.misses);
}

io::Task<> Prober::scrape(WorkerHandle handle, const WorkerSpec& spec, Tasks::Task& task) {
  // The reading may include any request that was ours at the start, or was placed before the end.
  std::uint64_t ended_before = 0;
  router_.update(handle, [&](const Worker& worker) { ended_before = worker.placements - worker.booked; });
  const Time asked = io::now();
  const http::Fetched reply = co_await get(spec, "/metrics", task.cancel);
  const std::optional<EngineMetrics> metrics = reply.ok() ? read_engine_metrics(reply.body, spec.rank) : std::nullopt;
  if (!metrics) {
    // Only metrics say that an engine has woken, so a sleeping one is asked again soon, and not kept asleep for ever.
    if (task.asleep && reply.fault != io::Fault::none) co_return;
    note_sleep(handle, spec, false, task);
    task.next_scrape = io::now() + kIntervalsWithoutRoute * config_.interval;
    co_return;
  }
  note_sleep(handle, spec, metrics->asleep, task);
  task.serves_adapters = metrics->adapter_slots != 0;
  const bool restarted = metrics->prompt_tokens < std::exchange(task.prompt_tokens, metrics->prompt_tokens);
  router_.with([&](Router& router, Time) {
    if (const std::size_t count = router.registry().workers().all().size(); count > kWorkersAtFullPace)
      task.next_scrape = asked + kScrapeTimePerWorker * count;
    Worker* worker = router.find(handle);
    if (worker == nullptr) return;
    if (restarted) router.forget_prefixes(*worker);
    const std::uint64_t all = metrics->running + metrics->waiting;
    ForeignLoad foreign{
        .requests = static_cast<std::uint32_t>(all - std::min(all, worker->placements - ended_before)),
        .fresh_until = asked + std::max<Duration>(kIntervalsFresh * config_.interval, std::chrono::seconds(1))};
    foreign.waiting = std::min(foreign.requests, metrics->waiting);
    const auto used = static_cast<std::uint64_t>(metrics->kv_use * static_cast<double>(metrics->cache_tokens));
    if (foreign.requests != 0)
      foreign.tokens = used - std::min(used, router.registry().prefixes().use(*worker).active_tokens);
    worker->foreign = foreign;
    // What was learned corrected another figure.
    const std::uint64_t stated = worker->stated_cache_tokens();
    worker->reported_cache_tokens = metrics->cache_tokens;
    worker->reported_block_tokens = metrics->block_tokens;
    if (worker->stated_cache_tokens() != stated) worker->cache_correction = {};
    if (metrics->adapter_slots != 0) worker->adapters.report(metrics->running_adapters, metrics->adapter_slots);
  });
}

void Prober::note_models(WorkerHandle handle, const WorkerSpec& spec, const http::Fetched& reply, const State& state) {
  const bool needs_key = reply.status == 401 || reply.status == 403;
  if (!reply.ok() && !needs_key) return;
  ModelList models =
      needs_key ? ModelList() : read_model_list(try_parse_json(reply.body), spec.models, state.serves_adapters);
  bool needed_key = true;
  router_.update(handle, [&](Worker& worker) {
    if (worker.spec->url != spec.url || worker.spec->models != spec.models) return;
    needed_key = std::exchange(worker.models_need_key, needs_key);
    if (!models.empty()) std::swap(worker.models, models);
  });
  if (!needs_key || needed_key) return;
  log::warn("worker {} answers /v1/models with status {}: {}", spec.id, reply.status,
            spec.api_key.empty() ? "set its api_key_env, or it is offered requests for every model"
                                 : "check the key in its api_key_env");
}

void Prober::note_sleep(WorkerHandle handle, const WorkerSpec& spec, bool asleep, State& state) {
  const bool changed = std::exchange(state.asleep, asleep) != asleep;
  router_.with([&](Router& router, Time now) {
    Worker* worker = router.find(handle);
    // An engine gives up its cache when it goes to sleep.
    if (worker != nullptr && std::exchange(worker->asleep, asleep) != asleep) router.welcome(*worker, now);
  });
  if (changed) log::info("worker {} is {}", spec.id, asleep ? "asleep" : "awake");
}

void Prober::note_health(WorkerHandle handle, const WorkerSpec& spec, const http::Fetched& reply, unsigned& misses) {
  if (reply.fault == io::Fault::no_room) return;
  const bool down = io::never_connected(reply.fault) || (reply.status >= 502 && reply.status <= 504);
  misses = down || reply.fault != io::Fault::none || reply.status == 500 ? misses + 1 : 0;
  if (misses != 0 && misses < kMissesBeforeDown && !down) return;
  const bool healthy = misses == 0;
  bool changed = false;
  router_.with([&](Router& router, Time now) {
    Worker* worker = router.find(handle);
    changed = worker != nullptr && std::exchange(worker->healthy, healthy) != healthy;
    if (changed && healthy) router.welcome(*worker, now);
  });
  if (changed && healthy) log::info("worker {} is up", spec.id);
  if (changed && !healthy) log::warn("worker {} is down: {} {}", spec.id, spec.url.text(), reply.problem());
}

}  // namespace kvroute
