#include "engine/fleet/fleet.hpp"

#include "base/input_error.hpp"

namespace kvroute {

using namespace std::chrono_literals;

namespace {

std::vector<WorkerSpec> workers_of(const Config& config) {
  std::vector<WorkerSpec> workers;
  for (const WorkerSpec& server : config.workers) std::ranges::move(ranks_of(server), std::back_inserter(workers));
  return workers;
}

}  // namespace

void Fleet::check(const Config& config) const {
  const auto refuse = [](const std::string& id) {
    throw InputError(fmt::format("the id \"{}\" belongs to a node that registered itself; choose another", id));
  };
  const std::vector<WorkerSpec> workers = workers_of(config);
  router_.with([&](const Router& router, Time) {
    for (const WorkerSpec& spec : workers) {
      const Worker* worker = router.registry().workers().find(spec.id);
      if (worker != nullptr && worker->spec->kind != WorkerKind::configured) refuse(spec.id);
    }
    for (const KdnSpec& spec : config.kdns) {
      if (!kdns_.contains(spec.id) && router.registry().kdns().find(spec.id) != nullptr) refuse(spec.id);
    }
  });
}

void Fleet::put(const WorkerSpec& spec) {
  bool is_new = false;
  const WorkerHandle handle = router_.with([&](Router& router, Time now) {
    const Worker* known = router.registry().workers().find(spec.id);
    is_new = known == nullptr || known->spec->url != spec.url;
    const Worker& worker = router.put(spec);
    if (is_new && running_) router.update(worker.handle, update::Reachable{false}, now);
    return worker.handle;
  });
  if (is_new) prober_.forget(handle);
  prober_.watch(handle, Prober::When::as_due);
}

io::Task<> Fleet::apply(const Config& config) {
  std::set<std::string> old_workers = std::exchange(workers_, {});
  std::set<std::string> old_kdns = std::exchange(kdns_, {});
  for (const WorkerSpec& spec : workers_of(config)) {
    put(spec);
    workers_.insert(spec.id);
    old_workers.erase(spec.id);
  }
  for (const KdnSpec& spec : config.kdns) {
    refresher_.watch(router_.with([&](Router& router, Time) { return router.put(spec).handle; }),
                     running_ ? Refresher::When::now : Refresher::When::as_due);
    kdns_.insert(spec.id);
    old_kdns.erase(spec.id);
  }
  if (running_) co_await first_probes();
  for (const std::string& id : old_workers) remove(id);
  for (const std::string& id : old_kdns) remove_kdn(router_, refresher_, id);
}

io::Task<> Fleet::first_probes() {
  const std::function<bool()> settled = [this] { return prober_.has_tried_all() && refresher_.has_tried_all(); };
  co_await loop_.wait_for(settled, io::now() + 1s);
}

Fleet::Added Fleet::add(const WorkerSpec& server) {
  const std::vector<WorkerSpec> ranks = ranks_of(server);
  const Added added = router_.with([&](const Router& router, Time) {
    std::size_t count = router.registry().workers().all().size();
    for (const WorkerSpec& spec : ranks) {
      const Worker* known = router.registry().workers().find(spec.id);
      if (known != nullptr && (known->spec->kind != WorkerKind::configured || is_in_config(spec.id)))
        return Added::id_taken;
      count += known == nullptr ? 1 : 0;
    }
    return count <= kMaxWorkers ? Added::yes : Added::no_room;
  });
  if (added != Added::yes) return added;
  for (const WorkerSpec& spec : ranks) put(spec);
  log::info("worker {} added at {}", server.id, server.url.text());
  return added;
}

bool Fleet::remove(const std::string& id) {
  const auto handle = router_.with([&](Router& router, Time now) -> std::optional<WorkerHandle> {
    const Worker* worker = router.registry().workers().find(id);
    if (worker == nullptr || worker->spec->kind != WorkerKind::configured) return std::nullopt;
    const WorkerHandle found = worker->handle;
    router.remove(found, now);
    return found;
  });
  if (!handle) return false;
  prober_.forget(*handle);
  workers_.erase(id);
  log::info("worker {} removed", id);
  return true;
}

void remove_kdn(Dispatcher& router, Refresher& refresher, const std::string& id) {
  // The copy frees the index outside the lock.
  const Kdn gone = router.with([&](Router& core, Time now) {
    Kdn kdn = *core.registry().kdns().find(id);
    core.remove(kdn.handle, now);
    return kdn;
  });
  refresher.forget(gone.handle);
}

bool Fleet::set_draining(const std::string& id, bool draining) {
  return router_.with([&](Router& router, Time now) {
    const Worker* worker = router.registry().workers().find(id);
    if (worker != nullptr) router.update(worker->handle, update::Draining{draining}, now);
    return worker != nullptr;
  });
}

}  // namespace kvroute
