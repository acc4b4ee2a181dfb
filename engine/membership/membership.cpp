#include "engine/membership/membership.hpp"

#include "base/input_error.hpp"

namespace kvroute {
namespace {

constexpr std::array kDrains = {Membership::Drain::ordered, Membership::Drain::unready, Membership::Drain::staged};

std::vector<WorkerSpec> workers_of(const Config& config) {
  std::vector<WorkerSpec> workers;
  for (const WorkerSpec& server : config.workers) std::ranges::move(ranks_of(server), std::back_inserter(workers));
  return workers;
}

const Worker* worker_named(const Router& router, const std::string& id) { return router.registry().workers().find(id); }
const Kdn* kdn_named(const Router& router, const std::string& id) { return router.registry().kdns().find(id); }

template <class Node>
std::optional<Rejection> check_room_in(const NodeTable<Node>& table, const std::string& id, std::size_t limit) {
  if (table.find(id) != nullptr) {
    return Rejection{Rejection::Reason::id_taken,
                     fmt::format("the id \"{}\" belongs to a node in the config, or to a node of another kind", id)};
  }
  if (table.all().size() < limit) return std::nullopt;
  return Rejection{Rejection::Reason::no_room, fmt::format("the limit of {} such nodes is reached", limit)};
}

}  // namespace

void Membership::check(const Config& config) const {
  const auto refuse = [](const std::string& id) {
    throw InputError(fmt::format("the id \"{}\" belongs to a node that registered itself; choose another", id));
  };
  const std::vector<WorkerSpec> workers = workers_of(config);
  with_router([&](const Router& router) {
    for (const WorkerSpec& spec : workers) {
      const Worker* worker = worker_named(router, spec.id);
      if (worker != nullptr && worker->spec->kind != WorkerKind::configured) refuse(spec.id);
    }
    for (const KdnSpec& spec : config.kdns) {
      if (!configured_kdns_.contains(spec.id) && kdn_named(router, spec.id) != nullptr) refuse(spec.id);
    }
  });
}

void Membership::put_named(const WorkerSpec& spec) {
  bool is_new = false, has_arrived = false;
  const WorkerHandle handle = with_router([&](Router& router) {
    const Worker* known = worker_named(router, spec.id);
    has_arrived = known == nullptr;
    is_new = known == nullptr || known->spec->url != spec.url;
    const WorkerHandle added = router.put(spec).handle;
    if (is_new && is_running_) router.update(added, update::Reachable{false}, clock_.now());
    return added;
  });
  if (has_arrived && observer_ != nullptr) observer_->arrived(spec.id);
  if (is_new) prober_.forget(handle);
  prober_.watch(handle, When::as_due);
}

void Membership::put_named(const KdnSpec& spec) {
  refresher_.watch(with_router([&](Router& router) { return router.put(spec).handle; }), When::now);
  configured_kdns_.insert(spec.id);
}

io::Task<> Membership::stage(const Config& config) {
  for (const WorkerSpec& spec : workers_of(config)) {
    if (with_router([&](const Router& router) { return worker_named(router, spec.id) != nullptr; })) continue;
    put_named(spec);
    configured_workers_.insert(spec.id);
    set_draining(spec.id, Drain::staged, true);
  }
  for (const KdnSpec& spec : config.kdns) {
    if (!configured_kdns_.contains(spec.id)) put_named(spec);
  }
  co_await first_probes();
}

void Membership::apply(const Config& config) {
  for (const WorkerSpec& spec : workers_of(config)) {
    put_named(spec);
    configured_workers_.insert(spec.id);
    if (drains_.contains({spec.id, Drain::staged})) set_draining(spec.id, Drain::staged, false);
  }
  for (const KdnSpec& spec : config.kdns) put_named(spec);
}

io::Task<> Membership::remove_all_but(const Config& config) {
  co_await first_probes();
  std::set<std::string> old_workers = configured_workers_, old_kdns = configured_kdns_;
  for (const WorkerSpec& spec : workers_of(config)) old_workers.erase(spec.id);
  for (const KdnSpec& spec : config.kdns) old_kdns.erase(spec.id);
  for (const std::string& id : old_workers) remove(id);
  for (const std::string& id : old_kdns) {
    remove_kdn(id);
    configured_kdns_.erase(id);
  }
}

io::Task<> Membership::first_probes() {
  const std::function<bool()> has_tried_all = [this] { return prober_.has_tried_all() && refresher_.has_tried_all(); };
  co_await loop_.wait_for(has_tried_all, io::now() + std::chrono::seconds(1));
}

std::optional<Rejection> Membership::add(const WorkerSpec& server) {
  const std::vector<WorkerSpec> ranks = ranks_of(server);
  std::optional<Rejection> rejection = with_router([&](const Router& router) -> std::optional<Rejection> {
    std::size_t count = router.registry().workers().all().size();
    for (const WorkerSpec& spec : ranks) {
      const Worker* known = worker_named(router, spec.id);
      if (known != nullptr && (known->spec->kind != WorkerKind::configured || is_in_config(spec.id))) {
        return Rejection{
            Rejection::Reason::id_taken,
            fmt::format("the id \"{}\" belongs to a worker in the config, or to one that registered itself",
                        server.id)};
      }
      count += known == nullptr ? 1 : 0;
    }
    if (count <= kMaxWorkers) return std::nullopt;
    return Rejection{Rejection::Reason::no_room, fmt::format("the limit of {} workers is reached", kMaxWorkers)};
  });
  if (rejection) return rejection;
  for (const WorkerSpec& spec : ranks) put_named(spec);
  log::info("worker {} added at {}", server.id, server.url.text());
  return std::nullopt;
}

bool Membership::remove(const std::string& id) {
  const bool is_named = with_router([&](const Router& router) {
    const Worker* worker = worker_named(router, id);
    return worker != nullptr && worker->spec->kind == WorkerKind::configured;
  });
  if (!is_named) return false;
  remove_worker(id);
  configured_workers_.erase(id);
  log::info("worker {} removed", id);
  return true;
}

bool Membership::set_draining(const std::string& id, Drain reason, bool draining) {
  return with_router([&](Router& router) {
    const Worker* worker = worker_named(router, id);
    if (worker == nullptr) return false;
    drains_.erase({id, reason});
    if (draining) drains_.emplace(id, reason);
    const bool has_reason = std::ranges::any_of(kDrains, [&](Drain each) { return drains_.contains({id, each}); });
    router.update(worker->handle, update::Draining{has_reason}, clock_.now());
    return true;
  });
}

std::optional<Rejection> Membership::check_new_worker(const std::string& id) const {
  return with_router([&](const Router& router) { return check_room_in(router.registry().workers(), id, kMaxWorkers); });
}

std::optional<Rejection> Membership::check_new_kdn(const std::string& id) const {
  return with_router([&](const Router& router) { return check_room_in(router.registry().kdns(), id, kMaxKdns); });
}

void Membership::put(WorkerSpec spec, const update::Heartbeat<WorkerLoad>& heartbeat, Arrival arrival) {
  const bool is_probed = spec.kind == WorkerKind::instance;
  std::string arrived;
  const WorkerHandle handle = with_router([&](Router& router) {
    if (worker_named(router, spec.id) == nullptr) arrived = spec.id;
    const WorkerHandle added = router.put(std::move(spec)).handle;
    router.update(added, heartbeat, clock_.now());
    if (arrival == Arrival::restarts) router.update(added, update::Restarted{}, clock_.now());
    return added;
  });
  if (!arrived.empty() && observer_ != nullptr) observer_->arrived(arrived);
  if (is_probed) prober_.watch(handle, arrival == Arrival::stays ? When::as_due : When::now);
}

void Membership::put(KdnSpec spec, const update::Heartbeat<KdnLoad>& heartbeat, Arrival arrival) {
  const KdnHandle handle = with_router([&](Router& router) {
    const KdnHandle added = router.put(std::move(spec)).handle;
    router.update(added, heartbeat, clock_.now());
    return added;
  });
  refresher_.watch(handle, arrival == Arrival::stays ? When::as_due : When::now);
}

void Membership::renew(const std::string& id, const update::Heartbeat<WorkerLoad>& heartbeat) {
  with_router([&](Router& router) { router.update(worker_named(router, id)->handle, heartbeat, clock_.now()); });
}

void Membership::renew(const std::string& id, const update::Heartbeat<KdnLoad>& heartbeat) {
  with_router([&](Router& router) { router.update(kdn_named(router, id)->handle, heartbeat, clock_.now()); });
}

void Membership::remove_worker(const std::string& id) {
  prober_.forget(with_router([&](Router& router) {
    const WorkerHandle handle = worker_named(router, id)->handle;
    router.remove(handle, clock_.now());
    return handle;
  }));
  for (const Drain reason : kDrains) drains_.erase({id, reason});
  if (observer_ != nullptr) observer_->left(id);
}

void Membership::await_kdn(const std::string& id, Time until) {
  with_router(
      [&](Router& router) { router.update(kdn_named(router, id)->handle, update::Awaited{until}, clock_.now()); });
}

void Membership::remove_kdn(const std::string& id) {
  // The copy frees the index outside the lock.
  const Kdn gone = with_router([&](Router& router) {
    Kdn kdn = *kdn_named(router, id);
    router.remove(kdn.handle, clock_.now());
    return kdn;
  });
  refresher_.forget(gone.handle);
}

std::uint32_t Membership::inflight(const std::string& id) const {
  return with_router([&](const Router& router) { return worker_named(router, id)->inflight(); });
}

}  // namespace kvroute
