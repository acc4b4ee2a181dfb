#include "engine/fleet/fleet.hpp"

#include "engine/base/input_error.hpp"

namespace kvroute {

using namespace std::chrono_literals;

void Fleet::check(const Config& config) const {
  const auto refuse = [](const std::string& id) {
    throw InputError(fmt::format("the id \"{}\" belongs to a node that registered itself; choose another", id));
  };
  router_.with([&](const Router& router, Time) {
    for (const WorkerSpec& spec : config.workers) {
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
  const WorkerHandle handle = router_.with([&](Router& router, Time) {
    const Worker* known = router.registry().workers().find(spec.id);
    is_new = known == nullptr || known->spec->url != spec.url;
    Worker& worker = router.put(spec);
    if (is_new && running_) worker.healthy = false;
    return worker.handle;
  });
  if (is_new) prober_.forget(handle);
  prober_.watch(handle);
}

io::Task<> Fleet::apply(const Config& config) {
  std::set<std::string> old_workers = std::exchange(workers_, {});
  std::set<std::string> old_kdns = std::exchange(kdns_, {});
  for (const WorkerSpec& spec : config.workers) {
    put(spec);
    workers_.insert(spec.id);
    old_workers.erase(spec.id);
  }
  for (const KdnSpec& spec : config.kdns) {
    refresher_.watch(router_.with([&](Router& router, Time) { return router.put(spec).handle; }), running_);
    kdns_.insert(spec.id);
    old_kdns.erase(spec.id);
  }
  if (std::exchange(running_, true)) co_await first_probes();
  for (const std::string& id : old_workers) remove(id);
  for (const std::string& id : old_kdns) remove_kdn(id);
}

io::Task<> Fleet::first_probes() {
  const Time deadline = io::now() + 1s;
  for (bool running = true; running && !(prober_.settled() && refresher_.settled()) && io::now() < deadline;)
    running = co_await loop_.sleep_until(io::now() + 2ms);
}

Fleet::Added Fleet::add(WorkerSpec spec) {
  const Added added = router_.with([&](const Router& router, Time) {
    const NodeTable<Worker>& workers = router.registry().workers();
    const Worker* known = workers.find(spec.id);
    if (known == nullptr) return workers.all().size() < kMaxWorkers ? Added::yes : Added::no_room;
    return known->spec->kind != WorkerKind::configured || workers_.contains(spec.id) ? Added::id_taken : Added::yes;
  });
  if (added != Added::yes) return added;
  put(spec);
  log::info("worker {} added at {}", spec.id, spec.url.text());
  return added;
}

bool Fleet::remove(const std::string& id) {
  const auto handle = router_.with([&](Router& router, Time) -> std::optional<WorkerHandle> {
    const Worker* worker = router.registry().workers().find(id);
    if (worker == nullptr || worker->spec->kind != WorkerKind::configured) return std::nullopt;
    const WorkerHandle found = worker->handle;
    router.remove(found);
    return found;
  });
  if (!handle) return false;
  prober_.forget(*handle);
  workers_.erase(id);
  log::info("worker {} removed", id);
  return true;
}

void Fleet::remove_kdn(const std::string& id) {
  // The copy frees the index outside the lock.
  const Kdn gone = router_.with([&](Router& router, Time) {
    Kdn kdn = *router.registry().kdns().find(id);
    router.remove(kdn.handle);
    return kdn;
  });
  refresher_.forget(gone.handle);
}

bool Fleet::set_draining(const std::string& id, bool draining) {
  return router_.with([&](Router& router, Time) {
    const Worker* worker = router.registry().workers().find(id);
    if (worker != nullptr) router.find(worker->handle)->draining = draining;
    return worker != nullptr;
  });
}

}  // namespace kvroute
