#include "engine/config/config.hpp"
#include "engine/control_plane/routes.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "engine/telemetry/metrics.hpp"

namespace kvroute {
namespace {

constexpr std::size_t kSampleSize = 10;

Json fingerprint_of(const KvIdentity& identity) { return identity.known() ? Json(identity.fingerprint()) : Json(); }

// What a description needs beside the node, copied under the lock.
struct Surroundings {
  Time now;
  std::optional<double> bytes_per_token;
  TokenSizes token_sizes;
  std::map<std::uint32_t, std::string> pools;
  std::map<std::uint32_t, double> link_token_s;  // By slot, where it has been learned.
};

Json estimate(const Json& value, const char* source) { return {{"value", value}, {"source", source}}; }

Json corrected(const Json& value, const char* source, double correction) {
  Json out = estimate(value, correction == 1 ? source : "learned");
  if (correction != 1) out.update({{"corrects", source}, {"by", correction}});
  return out;
}

Json costs_of(const Worker& worker) {
  const std::optional<LearnedCosts>& learned = worker.learned_costs;
  const bool is_as_stated = worker.costs() == worker.stated_costs();
  Json out =
      estimate(profile_of(worker.costs()), is_as_stated ? (worker.spec->costs ? "config" : "default") : "learned");
  out["confidence"] = std::array{"assumed", "stated", "borne_out"}.at(static_cast<std::size_t>(worker.confidence()));
  out["error"] = learned && learned->error < 1 ? Json(learned->error) : Json();
  return out;
}

Json estimates_of(const Worker& worker, const Surroundings& around) {
  const WorkerSpec& spec = *worker.spec;
  const std::optional<double> learned = around.token_sizes.learned(worker.pool, worker.models.match({}).canonical);
  const ForeignLoad foreign = worker.foreign.at(around.now);
  const char* engine = around.now <= worker.foreign.fresh_until ? "engine" : "default";
  const char* stated = spec.costs ? "config" : "default";
  const CostModel costs = worker.costs(), told = worker.stated_costs();
  const auto link = around.link_token_s.find(worker.handle.slot);
  const auto load_cost = [&](auto token_s) {
    const double seconds = std::invoke(token_s, worker.load_costs);
    return estimate(1e6 * seconds, seconds == std::invoke(token_s, worker.stated_load_costs()) ? "default" : "learned");
  };
  return {
      {"cache_tokens",
       corrected(worker.cache_tokens(),
                 spec.cache_tokens != 0 ? "config" : (worker.reported_cache.gpu_tokens != 0 ? "engine" : "default"),
                 worker.cache_correction.factor())},
      {"gpu_cache_tokens",
       estimate(worker.gpu_tokens(),
                worker.reported_cache.gpu_tokens != 0 ? "engine" : (spec.cache_tokens != 0 ? "config" : "default"))},
      {"is_hybrid",
       estimate(worker.reported_cache.needs_checkpoints, worker.reported_cache.gpu_tokens != 0 ? "engine" : "default")},
      {"costs", costs_of(worker)},
      {"prefill_token_us",
       corrected(1e6 * costs.token_s, stated, costs.token_s == told.token_s ? 1 : costs.token_s / told.token_s)},
      {"prompt_token_us", estimate(1e6 * costs.prompt_s, costs != told ? "learned" : stated)},
      {"block_tokens", worker.block_tokens() == 0
                           ? estimate(Json(), "default")
                           : estimate(worker.block_tokens(), spec.block_tokens != 0 ? "config" : "engine")},
      {"bytes_per_token", around.bytes_per_token
                              ? estimate(*around.bytes_per_token, "config")
                              : estimate(learned.value_or(TokenSizes::kDefault), learned ? "learned" : "default")},
      {"host_load_token_us", load_cost(&LoadCosts::host_token_s)},
      {"storage_load_token_us", load_cost(&LoadCosts::storage_token_s)},
      {"link_token_us", link != around.link_token_s.end() ? estimate(1e6 * link->second, "learned")
                                                          : estimate(1e6 * worker.stated_link_token_s(), "default")},
      {"foreign_requests", estimate(foreign.requests, engine)},
      {"foreign_waiting", estimate(foreign.waiting, engine)},
      {"foreign_tokens", estimate(foreign.tokens, engine)},
      {"resident_adapters",
       estimate(worker.adapters.names(), around.now <= worker.foreign.fresh_until ? "engine" : "learned")}};
}

Json describe(const HitAudit& hits) {
  return {{"requests", hits.requests},
          {"right", hits.right},
          {"predicted_tokens", hits.predicted_tokens},
          {"reported_tokens", hits.reported_tokens}};
}

Json describe(const FeedStatus& feed) {
  constexpr std::array kStates = {"off", "waiting", "live", "silent"};
  return {{"state", kStates.at(static_cast<std::size_t>(feed.state))},
          {"events", feed.events},
          {"lag_ms", 1000 * feed.lag_s},
          {"gaps", feed.gaps},
          {"gaps_filled", feed.gaps_filled},
          {"undecodable", feed.undecodable},
          {"blocks", feed.blocks}};
}

Json describe(const Worker& worker, const Surroundings& around) {
  const Time now = around.now;
  constexpr std::array kKinds = {"configured", "instance", "proxy"};
  const WorkerSpec& spec = *worker.spec;
  const auto& traits = worker.epoch.traits;
  const Condition condition = condition_of(worker, now);
  Json models = Json::array();
  for (const Model& model : worker.models.all()) models.push_back(model.id);
  return {{"id", spec.id},
          {"url", spec.url.text()},
          {"kind", kKinds.at(static_cast<std::size_t>(spec.kind))},
          {"healthy", worker.healthy && !worker.asleep && now <= worker.expires_at && !worker.health.ejected(now) &&
                          (worker.paused || !worker.health.stalled(now))},
          {"state", condition.state},
          {"reason", condition.state == "up" ? Json() : Json(condition.reason)},
          {"since",
           condition.state == "up" ? Json() : Json(std::llround(io::unix_seconds() - to_seconds(condition.lasted)))},
          {"draining", worker.draining},
          {"backing_off", worker.health.is_backing_off(now)},
          {"pool", around.pools.at(worker.pool)},
          {"inflight", worker.inflight(now)},
          {"waiting", worker.backlog.all().count},
          {"capacity", worker.capacity()},
          {"capability_fingerprint", fingerprint_of(spec.identity)},
          {"models", std::move(models)},
          {"labels", spec.labels},
          {"role", name_of(spec.role)},
          {"connector", spec.transfer.connector == Connector::none ? Json() : Json(name_of(spec.transfer.connector))},
          {"weights", !traits ? "unmeasured" : (traits->weights ? "measured" : "unknown")},
          {"weights_version", worker.epoch.page.version.empty() ? Json() : Json(worker.epoch.page.version)},
          {"hits", describe(worker.hit_audit)},
          {"kv_events", describe(worker.feed)},
          {"estimates", estimates_of(worker, around)}};
}

Json describe(const Kdn& kdn, const Surroundings& around) {
  return {{"id", kdn.spec->id},
          {"url", kdn.spec->url.text()},
          {"healthy", kdn.reachable && around.now <= kdn.expires_at},
          {"items", kdn.index->size()},
          {"stale", kdn.stale},
          {"capability_fingerprint", fingerprint_of(kdn.spec->identity)}};
}

// Copies the nodes under the lock, and describes them outside it.
template <class Node>
http::Response list(Dispatcher& dispatcher, const char* key, const NodeTable<Node>& (Registry::*table)() const) {
  std::vector<Node> nodes;
  const Surroundings around = dispatcher.with([&](const Router& router, Time now) {
    for (const Node* node : (router.registry().*table)().all()) nodes.push_back(*node);
    Surroundings found{now, router.settings().bytes_per_token, router.registry().token_sizes()};
    for (const std::unique_ptr<Pool>& pool : router.pools().all()) found.pools[pool->number] = pool->spec.name;
    for (const Worker* worker : router.registry().kv_movers()) {
      if (const auto token_s = router.registry().link_token_s(*worker, now))
        found.link_token_s[worker->handle.slot] = *token_s;
    }
    return found;
  });
  Json described = Json::array();
  for (const Node& node : nodes) described.push_back(describe(node, around));
  return json_response({{key, std::move(described)}});
}

http::Response strategy_state(Dispatcher& dispatcher) {
  Json state = Json::object();
  std::vector<std::string> stages;
  const std::string debug = dispatcher.with([&](Router& router, Time now) {
    Json sample = Json::array();
    std::size_t live = 0;
    for (const Worker* worker : router.registry().workers().all()) {
      if (now > worker->expires_at || ++live > kSampleSize) continue;
      const WorkerSpec& spec = *worker->spec;
      sample.push_back({{"proxy_id", spec.id}, {"host", spec.url.host}, {"port", spec.url.port}, {"is_alive", true}});
    }
    const Pool& pool = router.first_pool();
    state = {{"strategy", pool.strategy()->choice().name},
             {"proxy_count", live},
             {"proxies_sample", std::move(sample)},
             {"faults", pool.faults().count()},
             {"quarantined", pool.faults().quarantined(now)}};
    for (std::size_t i = 0; i < pool.stages.size(); ++i) stages.push_back(pool.strategy()->stage(i).debug_json());
    return pool.strategy()->picker().debug_json();
  });
  const auto shown = [](const std::string& written) {
    const Json parsed = written.empty() ? Json() : try_parse_json(written);
    return parsed.is_discarded() ? Json(written) : parsed;
  };
  if (!debug.empty()) state["strategy_debug"] = shown(debug);
  for (const std::string& written : stages) state["stages_debug"].push_back(shown(written));
  return json_response(state);
}

}  // namespace

void add_status_routes(ControlPlane& plane, Dispatcher& dispatcher, const Counters& counters, const Monitor& monitor) {
  plane.add("GET", "/v1/stats", [&](const http::Exchange&) {
    const GateCounts gate = dispatcher.with([](const Router& core, Time) { return core.gate_counts(); });
    Json retrievals;
    for (std::size_t i = 0; i < kRetrievalNames.size(); ++i)
      retrievals[kRetrievalNames[i]] = counters.retrievals[i].load();
    return json_response(
        {{"requests", counters.requests.load()},
         {"held", dispatcher.with([](const Router& core, Time) { return core.held(); })},
         {"retrieval", retrievals},
         {"gate",
          {{"compatible", gate.compatible}, {"allowed_unknown", gate.allowed_unknown}, {"denied", gate.denied}}},
         {"kv_loads", {{"total", counters.kv_loads.load()}, {"failed", counters.kv_loads_failed.load()}}}});
  });
  plane.add("GET", "/metrics", [&](const http::Exchange&) {
    return http::Response{.body = metrics_text(monitor.look()),
                          .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  });
  plane.add("GET", "/healthz", [](const http::Exchange&) { return json_response({{"ok", true}}); });
  plane.add("GET", "/readyz", [&dispatcher](const http::Exchange&) {
    const bool ready = dispatcher.with([](const Router& core, Time now) { return core.ready(now); });
    return json_response({{"ready", ready}}, ready ? 200 : 503);
  });
  plane.add("GET", "/v1/workers",
            [&dispatcher](const http::Exchange&) { return list<Worker>(dispatcher, "workers", &Registry::workers); });
  plane.add("GET", "/v1/kdns",
            [&dispatcher](const http::Exchange&) { return list<Kdn>(dispatcher, "kdns", &Registry::kdns); });
  plane.add("GET", "/debug/strategy", [&dispatcher](const http::Exchange&) { return strategy_state(dispatcher); });
}

}  // namespace kvroute
