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

// The keys of `counts` that are not 0, each in its words and with its count, the commonest first.
template <class Counts, class Words>
std::string commonest(const Counts& counts, const Words& words) {
  std::multimap<std::uint64_t, std::string, std::greater<>> by_count;
  for (const auto& [key, count] : counts) {
    if (count != 0) by_count.emplace(count, fmt::format("{} {}", count, words(key)));
  }
  std::vector<std::string> parts(by_count.size());
  std::ranges::transform(by_count, parts.begin(), [](const auto& each) { return each.second; });
  return listed(parts, 3);
}

std::string_view advice_for(const Mishap& mishap) {
  static const std::map<std::string_view, std::string_view> by_code = {
      {"invalid_api_key", "The clients send no key, or one that the router does not have."},
      {"expired_api_key", "Give those clients new keys. The list of tenants shows which have expired."},
      {"worker_refuses_key", "The workers refuse the router's own key. Check their api_key_env."},
      {"model_not_allowed", "The clients ask for a model that their tenant's models do not list."},
      {"route_closed", "The clients call a route that is closed to tenants."},
      {"unknown_route", "Check the clients' base URL."},
      {"rate_limit_exceeded", "Tenants are over their own limits, and the workers may have room."},
      {"tenant_limit", "Tenants are over their own limits, and the workers may have room."},
      {"no_allowed_worker", "A routing stage allows them no worker, though others may have room."},
      {"client_left_unanswered",
       "They had had no answer by then, so they have probably timed out. Look for hung or slow workers."}};
  if (const auto found = by_code.find(mishap.code); found != by_code.end()) return found->second;
  if (mishap.fate == Fate::refused) return "The workers get more than they can serve. Add workers, or limit a tenant.";
  if (mishap.fate == Fate::cut) return "A worker has died or hung, and these streams could not be resumed on another.";
  if (mishap.fate == Fate::cancelled)
    return "If they do not stop their replies on purpose, their time-outs are too short for these workers.";
  if (mishap.status == 401 || mishap.status == 403) return "The workers refuse the clients' keys, or the lack of one.";
  return "Open one of these requests below for its reasons.";
}

// Users stop replies on purpose too, but seldom before they have begun, or for most of a model's requests.
Trouble::Severity severity_of_hang_ups(const Overview& overview, const Mishaps& mishaps, std::string& finding) {
  std::uint64_t unanswered = 0;
  for (const auto& [mishap, count] : mishaps) unanswered += mishap.code == "client_left_unanswered" ? count : 0;
  double worst = 0;
  std::vector<std::string> models;
  for (const auto& [model, recent] : overview.recent_by_model) {
    const std::uint64_t count = recent.count(Fate::cancelled);
    if (count == 0 || percent(count, recent.requests()) < 20) continue;
    worst = std::max(worst, percent(count, recent.requests()));
    models.push_back(fmt::format("{} of the {} for {}", count, recent.requests(), model));
  }
  if (!models.empty()) finding += fmt::format(" By model: {}.", listed(models, 3));
  if (worst >= 50) return bad;
  return worst != 0 || percent(unanswered, overview.recent.requests()) >= 1 ? warn : note;
}

void check_outcome(const Overview& overview, Fate fate, std::string_view verb, Troubles& out) {
  const std::uint64_t count = overview.recent.count(fate), all = overview.recent.requests();
  if (count == 0) return;
  Mishaps own = overview.recent_mishaps;
  std::erase_if(own, [&](const auto& each) { return each.first.fate != fate || each.second == 0; });
  const auto words = [](const Mishap& each) {
    return each.status == 200 ? fmt::format("with {}", each.code) : fmt::format("with {} {}", each.status, each.code);
  };
  Trouble& trouble = out.emplace_back(
      Trouble{percent(count, all) >= 5 ? bad : warn, name_of(fate),
              fmt::format("{} of {} requests in the last minute {}: {}.", count, all, verb, commonest(own, words))});
  if (fate == Fate::cancelled) trouble.severity = severity_of_hang_ups(overview, own, trouble.finding);
  const CountsByName& tenants = overview.recent_refused_tenants;
  if (fate == Fate::refused && tenants.size() > tenants.count("")) {
    trouble.finding += fmt::format(" By tenant: {}.", commonest(tenants, [](const std::string& name) {
                                     return name.empty() ? "without one" : "of " + printable(name);
                                   }));
  }
  for (int i = 0; i < 3 && !own.empty(); ++i) {
    const std::string_view advice =
        advice_for(own.extract(std::ranges::max_element(own, {}, &Mishaps::value_type::second)).key());
    if (trouble.advice.find(advice) == std::string::npos) trouble.advice.append(i == 0 ? "" : " ").append(advice);
  }
}

void check_outcomes(const Overview& overview, Troubles& out) {
  check_outcome(overview, Fate::failed, "failed", out);
  check_outcome(overview, Fate::cut, "broke off in mid-reply", out);
  check_outcome(overview, Fate::refused, "were refused", out);
  check_outcome(overview, Fate::invalid, "were rejected", out);
  check_outcome(overview, Fate::cancelled, "were given up by their clients", out);
}

void check_upkeep(const Overview& overview, Troubles& out) {
  if (overview.is_state_unsaved) {
    out.push_back({bad, "state_unsaved",
                   "The state file or the usage cannot be written, so a restart would lose changes.",
                   "Make room on its disk. The log has the cause, and the router keeps trying."});
  }
  constexpr double kNoticeS = 7 * kSecondsOfDay;
  const double now = io::unix_seconds();
  std::vector<std::string> keys;
  for (const KeySource& source : overview.config->key_sources) {
    // A key that has been replaced under its name is meant to go.
    std::map<std::string_view, double> last_ends;
    for (const auto* list : {&source.file_keys, &source.variable_keys}) {
      for (const ClientKey& key : *list) {
        if (!key.name.empty() || key.expires < now + kNoticeS)
          last_ends[key.name] = std::max(last_ends[key.name], key.expires);
      }
    }
    for (const auto& [name, end] : last_ends) {
      if (end > now && end < now + kNoticeS)
        keys.push_back(printable(fmt::format("{}/{}", source.tenant, name.empty() ? "(no name)" : name)));
    }
  }
  if (!keys.empty())
    out.push_back({note, "expiring_key", fmt::format("These keys expire within a week: {}.", listed(keys, kNamesShown)),
                   "Give their users new ones."});
}

void check_tenants(const Overview& overview, const RequestHistory& history, Troubles& out) {
  struct Sum {
    std::uint64_t requests = 0, held_up = 0;
  };
  std::vector<RequestHistory::Entry> requests = history.list(RequestHistory::List::recent, 4096);
  std::erase_if(requests, [&](const auto& each) {
    return overview.snapshot.now - each->arrived - each->total > std::chrono::minutes(1);
  });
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
         "Ask its owners, or change its limits or its weight."});
  }
}

void check_workers(const Overview& overview, Troubles& out) {
  const std::vector<WorkerState>& workers = overview.snapshot.workers;
  if (!overview.snapshot.ready) {
    out.push_back({bad, "not_ready", "The router cannot serve requests.",
                   workers.empty() ? "It has no workers. Check the config and the discovery."
                                   : "No worker is up, or the router is stopping."});
  }
  // Workers that are out for different reasons are told apart.
  std::map<std::pair<std::string_view, std::string_view>, std::vector<const WorkerState*>> by_cause;
  for (const WorkerState& worker : workers) {
    if (worker.condition.state != "up") by_cause[{worker.condition.state, worker.condition.reason}].push_back(&worker);
  }
  for (const auto& [cause, alike] : by_cause) {
    std::vector<std::string> ids(alike.size());
    std::ranges::transform(alike, ids.begin(), [](const WorkerState* each) { return each->spec->id; });
    const Condition& first = alike.front()->condition;
    out.push_back(
        {first.is_fault() ? bad : note, "worker_out",
         fmt::format("{} {}. {} been so for {}: {}.", workers_are(ids), first.state,
                     ids.size() == 1 ? "It has" : "The first has", duration_words(to_seconds(first.lasted)),
                     first.reason),
         first.is_fault() ? "Look at the engine's log. The router takes it back by itself." : "This is no fault."});
  }
  std::vector<std::string> silent;
  std::size_t streams = 0;
  for (const auto& [id, figures] : overview.traffic.workers) {
    if (figures.streams.stuck() != 0) silent.push_back(id);
    streams += figures.streams.stuck();
  }
  if (!silent.empty()) {
    out.push_back(
        {bad, "silent_streams",
         fmt::format("{} silent in the middle of {} streams, and {} sent no token for over {} s.", workers_are(silent),
                     streams, silent.size() == 1 ? "has" : "have", OpenStreams::kSilence.count()),
         "Look at the engine's log. The router breaks those streams off after timeouts.idle_s."});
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
                               "send again are computed again, and the hit rate is {:.0f}% ({}).",
                               model, percent(recent.recomputed_tokens, recent.reusable_tokens),
                               percent(recent.cached_tokens, recent.prompt_tokens), recent.source_of_hits()),
                   "The conversations do not fit, or the strategy scatters them. Add workers or KV memory, and check "
                   "that the engines' prefix cache is on."});
  }
  for (const auto& [model, saturation] : overview.saturation) {
    // Until a request has been served, it cannot be told from workers that hang.
    const auto recent = overview.recent_by_model.find(model);
    if (saturation > 1 && recent != overview.recent_by_model.end() && recent->second.count(Fate::ok) != 0)
      out.push_back({warn, "saturated",
                     fmt::format("The model {} is asked for an estimated {:.1f} times what its workers can bear.",
                                 model, saturation),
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
  const auto check = [&](const std::vector<std::string>& denials, Trouble::Severity severity,
                         const std::string& advice) {
    std::map<std::string_view, std::vector<std::string>> by_cause;
    for (std::size_t i = 0; i < denials.size(); ++i) {
      if (!denials[i].empty()) by_cause[denials[i]].push_back(snapshot.workers[i].spec->id);
    }
    std::size_t shown = 0;
    std::vector<std::string> others;
    for (const auto& [cause, ids] : by_cause) {
      if (++shown > kNamesShown) {
        others.insert(others.end(), ids.begin(), ids.end());
      } else {
        out.push_back({severity, "denied_pair", fmt::format("{} denied KV from {}.", workers_are(ids), cause), advice});
      }
    }
    if (!others.empty())
      out.push_back({severity, "denied_pair", fmt::format("{} denied KV for other causes.", workers_are(others)),
                     "The table of workers has each."});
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
  check_outcomes(overview, troubles);
  check_upkeep(overview, troubles);
  check_models(overview, troubles);
  std::ranges::stable_sort(troubles, {}, &Trouble::severity);
  return troubles;
}

}  // namespace kvroute
