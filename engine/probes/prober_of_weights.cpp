// The part of Prober that follows a worker's weights: its pauses, its version page and its signature.
#include "engine/probes/prober.hpp"
#include "engine/probes/weight_signs.hpp"

namespace kvroute {
namespace {

// Weights can be replaced with no sign of it. A spot check shows a large change, and a whole measurement any.
constexpr int kIntervalsPerSpotCheck = 5;
constexpr std::chrono::minutes kMeasureLife(5);
// A paused engine may answer nothing for this long, while it loads weights.
constexpr int kIntervalsOfUpdate = 150;

}  // namespace

io::Task<> Prober::read_pause(const WorkerSpec& spec, Task& task) {
  const EngineKind& kind =
      is_known(task.engine) ? engine_kind(task.engine) : engine_with_version_route(task.version_route);
  if (kind.says_paused == nullptr || (kind.has_them_only_to_train && task.version_route.empty())) {
    // Another engine may have taken the place of one that was paused.
    if (std::exchange(task.paused, false)) dispatcher_.update(task.handle, update::Paused{false});
    co_return;
  }
  const AskEngine ask = asker_of(client_, spec, config_.timeout, task.periodic.cancel);
  std::optional<bool> said = co_await is_paused(ask, kind);
  if (!task.paused) task.scheduler_seen_at = io::now();
  // SGLang says the same of a scheduler that has hung for a while. Only one that runs can give the setup.
  if (said.value_or(false) && kind.health_generates && (task.paused || task.silences != 0)) {
    const http::Fetched setup = co_await get(spec, kind.setup_routes.front(), task);
    if (setup.fault == io::Fault::none) task.scheduler_seen_at = io::now();
    said = setup.fault == io::Fault::none ||
           (task.paused && io::now() < task.scheduler_seen_at + kIntervalsOfUpdate * config_.interval);
  }
  task.paused = said.value_or(task.paused);
  dispatcher_.update(task.handle, update::Paused{task.paused});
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
  if (page && !page->route.empty()) task.version_route = page->route;
  dispatcher_.update(task.handle, update::WeightSigns{asked, page});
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
    if (!is_wanted || worker->asleep || worker->paused || !worker->healthy) return;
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

}  // namespace kvroute
