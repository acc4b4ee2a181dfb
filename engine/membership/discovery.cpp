#include "engine/membership/discovery.hpp"

#include "base/text.hpp"

#include "engine/io/resolver.hpp"
#include "engine/membership/endpoint_slices.hpp"
#include "engine/membership/inference_pool.hpp"

namespace kvroute {

void Discovery::apply(const Config& config) {
  std::map<std::string, std::shared_ptr<Source>> old = std::exchange(sources_, {});
  for (const PoolConfig& pool : config.pools) {
    if (!pool.discovery.dns && !pool.discovery.kubernetes) continue;
    std::shared_ptr<Source>& source = sources_[pool.spec.name];
    const auto known = old.find(pool.spec.name);
    const bool goes_on = known != old.end() && known->second->config == pool.discovery;
    source = goes_on ? old.extract(known).mapped() : std::make_shared<Source>(loop_, pool.discovery);
    source->defaults = pool.worker_defaults;
    if (goes_on) continue;
    source->periodic.start(
        "discovery", [this, source] { return source->config.dns ? follow_name(*source) : follow_kubernetes(*source); });
  }
  for (const auto& [pool, source] : old) source->periodic.stop();
  std::erase_if(servers_, [this](const auto& entry) {
    const bool is_orphan = !sources_.contains(entry.second.pool);
    if (is_orphan) remove_workers(entry.second);
    return is_orphan;
  });
  for (const auto& [pool, source] : sources_) sync(*source, Sync::all);
}

bool Discovery::has_tried_all() const {
  return std::ranges::all_of(sources_,
                             [](const auto& each) { return each.second->found || !each.second->problem.empty(); });
}

io::Task<Time> Discovery::follow_name(Source& source) {
  const Url& name = *source.config.dns;
  const std::optional<std::vector<std::string>> addresses = co_await io::resolve(loop_, name.host);
  std::vector<Found> all;
  for (const std::string& address : addresses.value_or(std::vector<std::string>()))
    all.push_back({{address, name.port, name.path, name.tls}});
  keep_one_address_family(all);
  if (addresses) take(source, all);
  note_problem(source, !all.empty() ? "" : name.host + (addresses ? " has no address" : " could not be looked up"));
  co_return io::now() + source.config.interval;
}

io::Task<Time> Discovery::follow_kubernetes(Source& source) {
  constexpr Duration kShortestPause = std::chrono::seconds(1), kLongestPause = std::chrono::seconds(8);
  const KubernetesConfig& config = *source.config.kubernetes;
  if (!source.kubernetes) {
    http::Client& client = apis_.try_emplace(config.ca_file, loop_, config.ca_file).first->second.client;
    const auto on_change = [&](const std::vector<Found>& all) { take(source, all); };
    if (config.inference_pool.empty()) {
      source.kubernetes = std::make_unique<EndpointSlices>(config, client, source.periodic.cancel, on_change);
    } else {
      source.kubernetes = std::make_unique<InferencePool>(config, client, source.periodic.cancel, on_change);
    }
  }
  const Time started = io::now();
  const std::string problem = co_await source.kubernetes->follow();
  source.pause =
      problem.empty() || problem != source.problem ? kShortestPause : std::min(2 * source.pause, kLongestPause);
  note_problem(source, problem);
  co_return started + source.pause;
}

void Discovery::note_problem(Source& source, std::string problem) {
  if (problem.empty() || source.periodic.is_stopped()) return source.problem.clear();
  ++counters_.discovery_failures;
  if (problem != source.problem) log::warn("discovery for pool {}: {}", source.defaults.pool, problem);
  source.problem = std::move(problem);
}

void Discovery::take(Source& source, const std::vector<Found>& all) {
  if (source.periodic.is_stopped()) return;

  source.found = all;
  sync(source, Sync::changes);
  // An address that this pool has given up may be one that another has had to leave out.
  for (const auto& [pool, other] : sources_) {
    if (other.get() != &source && !other->left_out.empty()) sync(*other, Sync::changes);
  }
}

void Discovery::remove_workers(const Server& server, const std::vector<std::string>& except) {
  for (const std::string& id : server.workers) {
    if (!membership_.is_in_config(id) && std::ranges::find(except, id) == except.end()) membership_.remove(id);
  }
}

void Discovery::sync(Source& source, Sync which) {
  if (!source.found) return;
  const std::string& pool = source.defaults.pool;
  // While it moves between slices a pod is in both, and its address may be that of one that is ending.
  std::map<std::string, Found> wanted;
  for (const Found& found : *source.found) {
    const auto [entry, is_new] = wanted.try_emplace(found.url.authority() + found.url.path, found);
    if (!is_new && found.ready) entry->second = found;
  }
  std::erase_if(servers_, [&](const auto& entry) {
    const auto same = wanted.find(entry.first);
    const bool has_gone =
        entry.second.pool == pool && (same == wanted.end() || same->second.pod != entry.second.found.pod);
    if (has_gone) remove_workers(entry.second);
    return has_gone;
  });
  std::vector<std::string> left_out;
  for (const auto& [id, found] : wanted) {
    const auto known = servers_.find(id);
    const bool is_new = known == servers_.end();
    if (!is_new && known->second.pool != pool) {
      left_out.push_back(id);
      continue;
    }
    if (is_new ? !found.ready : known->second.found == found && which == Sync::changes) continue;
    Server server{pool, found};
    WorkerSpec spec = source.defaults;
    spec.id = id;
    spec.url = found.url;
    if (!found.pod.empty()) spec.labels["pod"] = found.pod;
    take_role_label(found.role, spec);
    for (const WorkerSpec& worker : ranks_of(spec)) server.workers.push_back(worker.id);
    if ((is_new || which == Sync::all) && membership_.add(spec).has_value()) {
      left_out.push_back(id);
      continue;
    }
    if (!is_new) remove_workers(known->second, server.workers);
    if (!is_new && !(found.ready && known->second.found.ready)) {
      for (const std::string& worker : server.workers)
        membership_.set_draining(worker, Membership::Drain::unready, !found.ready);
    }
    servers_[id] = std::move(server);
  }
  if (!left_out.empty() && left_out != source.left_out)
    log::warn("pool {} leaves out {}: other workers have these ids, or the fleet is at its limit", pool,
              listed(left_out));
  source.left_out = std::move(left_out);
}

}  // namespace kvroute
