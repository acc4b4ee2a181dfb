#include "engine/telemetry/troubles.hpp"

#include "base/text.hpp"
#include "engine/telemetry/denials.hpp"

namespace kvroute {
namespace {

using enum Trouble::Severity;
using Troubles = std::vector<Trouble>;

constexpr std::size_t kNamesShown = 6;
constexpr double kSlow = 3;
constexpr std::uint64_t kFewestRequests = 10;

double percent(std::uint64_t part, std::uint64_t whole) {
  return 100 * static_cast<double>(part) / static_cast<double>(whole);
}

// "Worker a is" or "3 workers (a, b, c) are".
std::string workers_are(const std::vector<std::string>& ids) {
  return ids.size() == 1 ? fmt::format("Worker {} is", ids.front())
                         : fmt::format("{} workers ({}) are", ids.size(), listed(ids, kNamesShown));
}

std::vector<RequestHistory::Entry> last_minute(const RequestHistory& history, RequestHistory::List which, Time now) {
  std::vector<RequestHistory::Entry> requests = history.list(which, 4096);
  std::erase_if(requests,
                [now](const auto& each) { return now - each->arrived - each->total > std::chrono::minutes(1); });
  return requests;
}

std::string commonest_error(const std::vector<RequestHistory::Entry>& requests, Fate fate) {
  std::map<std::string_view, std::size_t> counts;
  for (const RequestHistory::Entry& each : requests) {
    if (each->fate == fate && !each->error.empty()) ++counts[each->error];
  }
  const auto most = std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; });
  return most == counts.end() ? "" : fmt::format(", mostly with the code {}", most->first);
}

void check_outcomes(const Overview& overview, const RequestHistory& history, Troubles& out) {
  const Figures& recent = overview.recent;
  const auto check = [&](Fate fate, RequestHistory::List list, std::string_view verb, std::string advice) {
    const std::uint64_t count = recent.count(fate);
    if (count == 0) return;
    out.push_back({percent(count, recent.requests()) >= 5 ? bad : warn, name_of(fate),
                   fmt::format("{} of {} requests in the last minute {}{}.", count, recent.requests(), verb,
                               commonest_error(last_minute(history, list, overview.snapshot.now), fate)),
                   std::move(advice)});
  };
  check(
      Fate::refused, RequestHistory::List::refused, "were refused",
      2 * recent.shed > recent.count(Fate::refused)
          ? "The workers get more than they can serve. Add workers, or limit a tenant."
          : "The workers may have room. Tenants are over their own limits, or a routing stage allows them no worker.");
  check(Fate::failed, RequestHistory::List::failed, "failed",
        "Open one of the failed requests below for its attempts.");
  check(Fate::cut, RequestHistory::List::failed, "broke off in mid-reply",
        "A worker has died or hung, and these streams could not be resumed on another.");
}

void check_tenants(const Overview& overview, const RequestHistory& history, Troubles& out) {
  struct Sum {
    std::uint64_t requests = 0, held_up = 0;
  };
  const auto requests = last_minute(history, RequestHistory::List::recent, overview.snapshot.now);
  std::map<std::string_view, Sum> sums;
  for (const RequestHistory::Entry& each : requests) {
    Sum& sum = sums[each->tenant];
    ++sum.requests;
    sum.held_up += each->fate == Fate::refused || each->queue > std::chrono::seconds(1) ? 1 : 0;
  }
  for (const auto& [tenant, sum] : sums) {
    if (tenant.empty() || sum.held_up < kFewestRequests || percent(sum.requests, requests.size()) < 60 ||
        percent(sum.held_up, sum.requests) < 10)
      continue;
    out.push_back(
        {bad, "flooding_tenant",
         fmt::format("The tenant {} is flooding: it sends {:.0f}% of all requests, and {:.0f}% of those are refused or "
                     "wait for over a second.",
                     printable(tenant), percent(sum.requests, requests.size()), percent(sum.held_up, sum.requests)),
         "Ask its owners, or change its tokens_per_minute or its weight."});
  }
}

void check_workers(const Overview& overview, Troubles& out) {
  const std::vector<WorkerState>& workers = overview.snapshot.workers;
  if (!overview.snapshot.ready) {
    out.push_back({bad, "not_ready", "The router cannot serve requests.",
                   workers.empty() ? "It has no workers. Check the config and the discovery."
                                   : "No worker is up, or the router is stopping."});
  }
  for (const std::string_view state : std::span(Condition::kNames).subspan(1)) {
    std::vector<std::string> ids;
    const Condition* first = nullptr;
    for (const WorkerState& worker : workers) {
      if (worker.condition.state != state) continue;
      if (first == nullptr) first = &worker.condition;
      ids.push_back(worker.spec->id);
    }
    if (first == nullptr) continue;
    out.push_back(
        {first->is_fault() ? bad : note, "worker_out",
         fmt::format("{} {}. {} been so for {}: {}.", workers_are(ids), state,
                     ids.size() == 1 ? "It has" : "The first has", duration_words(to_seconds(first->lasted)),
                     first->reason),
         first->is_fault() ? "Look at the engine's log. The router takes it back by itself." : "This is no fault."});
  }
  for (const std::string& label : overview.snapshot.missing_labels) {
    out.push_back({warn, "missing_label",
                   fmt::format("A plugin asks for the label {}, which no worker has.", printable(label)),
                   "Check its spelling in the plugin's config, and the workers' labels."});
  }
  std::vector<std::string> slow;
  for (std::size_t i = 0; i < workers.size(); ++i) {
    if (overview.slowness[i] >= kSlow) slow.push_back(workers[i].spec->id);
  }
  if (slow.empty()) return;
  out.push_back({warn, "slow_worker",
                 fmt::format("{} slow, and {} {:.0f} times as long as the others for the same work.", workers_are(slow),
                             slow.size() == 1 ? "takes" : "take up to", std::ranges::max(overview.slowness)),
                 "Check its GPU and any other clients of it, or drain it."});
}

void check_quarantine(const PluginState& plugin, std::string_view kind, const PoolState& pool, std::string_view fate,
                      Troubles& out) {
  if (!plugin.quarantined) return;
  std::vector<std::string> tenants = plugin.quarantined_tenants;
  for (std::string& tenant : tenants) tenant = tenant.empty() ? "clients without a tenant" : printable(tenant);
  out.push_back({bad, "quarantine",
                 fmt::format("The {} {} of the pool {} is in quarantine: {}.", kind, plugin.name, pool.spec.name,
                             plugin.last_fault),
                 fmt::format("Requests{} {}. Swap in a sound {}.",
                             tenants.empty() ? "" : " of " + listed(tenants, kNamesShown), fate, kind)});
}

void check_models(const Overview& overview, Troubles& out) {
  for (const auto& [model, recent] : overview.recent_by_model) {
    if (recent.count(Fate::ok) < kFewestRequests || 2 * recent.recomputed_tokens <= recent.reusable_tokens ||
        5 * recent.recomputed_tokens < recent.prompt_tokens)
      continue;
    out.push_back({warn, "thrashing_cache",
                   fmt::format("The caches of the model {} are thrashing: {:.0f}% of the tokens that conversations "
                               "send again are computed again, and the hit rate is {:.0f}%.",
                               model, percent(recent.recomputed_tokens, recent.reusable_tokens),
                               percent(recent.cached_tokens, recent.prompt_tokens)),
                   "The conversations do not fit, or the strategy scatters them. Add workers or KV memory, and check "
                   "that the engines' prefix cache is on."});
  }
  for (const auto& [model, saturation] : overview.saturation) {
    if (saturation > 1)
      out.push_back(
          {warn, "saturated",
           fmt::format("The model {} is asked for {:.1f} times what its workers can bear.", model, saturation),
           "Add workers in that proportion."});
  }
  for (const WaitReason reason : {WaitReason::tenant_limit, WaitReason::no_allowed_worker}) {
    if (const std::size_t count = overview.snapshot.waiting[reason]; count != 0)
      out.push_back(
          {warn, kWaitReasonNames.at(static_cast<std::size_t>(reason)),
           fmt::format("{} requests wait in the queue, each for {}.", count,
                       kAwaitedThings.at(static_cast<std::size_t>(reason))),
           reason == WaitReason::tenant_limit ? "Raise that limit if it is too low." : "Check the workers' labels."});
  }
  for (const auto& [model, count] : overview.snapshot.awaited_models) {
    if (count != 0)
      out.push_back({warn, "model_waiting",
                     fmt::format("{} requests wait for the model {} to have a worker.", count, model),
                     "Check that it is being started."});
  }
  for (const PoolState& pool : overview.snapshot.pools) {
    if (pool.waiting_for_room != 0) {
      out.push_back({warn, "no_room",
                     fmt::format("{} conversations wait for room in the caches of the pool {}.", pool.waiting_for_room,
                                 pool.spec.name),
                     "Add workers or KV memory."});
    }
    check_quarantine(pool.picker, "strategy", pool, "go to the worker with the fewest in flight", out);
    for (std::size_t i = 0; i < pool.stages.size(); ++i) {
      const bool is_needed = *pool.spec.strategy.with[i].refuses_on_fault;
      check_quarantine(pool.stages[i], "stage", pool,
                       is_needed ? "are refused if it fails or is slow on them" : "go on without it", out);
    }
  }
}

void check_kv(const Overview& overview, Troubles& out) {
  const Snapshot& snapshot = overview.snapshot;
  std::vector<std::string> dead;
  for (const KdnState& kdn : snapshot.kdns) {
    if (!kdn.problem.empty()) dead.push_back(fmt::format("{} {}", kdn.spec->id, kdn.problem));
  }
  if (!dead.empty()) {
    out.push_back({bad, "dead_kdn",
                   fmt::format("{} of {} knowledge servers (KDNs) {} down: {}.", dead.size(), snapshot.kdns.size(),
                               dead.size() == 1 ? "is" : "are", listed(dead, kNamesShown)),
                   "Requests may be answered without their knowledge. Restart the KDN."});
  }
  const auto check = [&](const std::vector<std::string>& denials, Trouble::Severity severity, std::string advice) {
    std::vector<std::string> ids;
    for (std::size_t i = 0; i < denials.size(); ++i) {
      if (!denials[i].empty()) ids.push_back(snapshot.workers[i].spec->id);
    }
    if (ids.empty()) return;
    out.push_back({severity, "denied_pair",
                   fmt::format("{} denied KV from {}.", workers_are(ids),
                               *std::ranges::find_if_not(denials, &std::string::empty)),
                   std::move(advice)});
  };
  check(denials_between_workers(snapshot), warn,
        "Prompts are computed again in place of a transfer. Finish the upgrade, or give these workers the same model "
        "and settings.");
  check(denials_from_kdns(snapshot), overview.recent_kdn_denials != 0 ? warn : note,
        "They get knowledge as text, which is right but slower. Store the KV again with their model and settings.");
}

}  // namespace

std::vector<Trouble> find_troubles(const Overview& overview, const RequestHistory& history) {
  Troubles troubles;
  check_tenants(overview, history, troubles);
  check_workers(overview, troubles);
  check_kv(overview, troubles);
  check_outcomes(overview, history, troubles);
  check_models(overview, troubles);
  std::ranges::stable_sort(troubles, {}, &Trouble::severity);
  return troubles;
}

}  // namespace kvroute
