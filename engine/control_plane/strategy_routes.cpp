#include "engine/control_plane/routes.hpp"

#include <nlohmann/json.hpp>

#include "base/input_error.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "engine/config/sections.hpp"
#include "engine/control_plane/fields.hpp"

namespace kvroute {
namespace {

Json describe_plugin(const PluginState& plugin) {
  return {{"name", plugin.name},
          {"file_digest", fmt::format("{:016x}", plugin.file_digest)},
          {"busy_ms", 1000 * to_seconds(plugin.busy)},
          {"quarantined", plugin.quarantined},
          {"quarantined_tenants", plugin.quarantined_tenants},
          {"faults", plugin.faults},
          {"last_fault", plugin.last_fault.empty() ? Json() : Json(plugin.last_fault)}};
}

Json describe_strategy(const PoolState& pool) {
  Json with = Json::array(), stages = Json::array();
  for (const StageChoice& stage : pool.spec.strategy.with) {
    with.push_back({{"name", stage.name},
                    {"config", parse_json(stage.config_json)},
                    {"on_fault", *stage.refuses_on_fault ? "refuse" : "skip"}});
  }
  for (const PluginState& stage : pool.stages) {
    stages.push_back(describe_plugin(stage));
    stages.back().update({{"runs", stage.record.runs}, {"runs_with_effect", stage.record.effects}});
  }
  Json described = {{"name", pool.spec.strategy.name},
                    {"config", parse_json(pool.spec.strategy.config_json)},
                    {"with", std::move(with)},
                    {"stages", std::move(stages)},
                    {"pool", pool.spec.name}};
  described.update(describe_plugin(pool.picker));
  return described;
}

Json share(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? Json() : Json(static_cast<double>(part) / static_cast<double>(whole));
}

Json describe_shadow(const PoolState& pool) {
  if (!pool.shadow) return nullptr;
  const ShadowStats& stats = pool.shadow_stats;
  const auto side_by_side = [&](Histogram ShadowStats::Forecasts::* times) {
    return Json{{"shadow", describe_times(stats.own.*times)}, {"serving", describe_times(stats.serving.*times)}};
  };
  return {{"strategy", describe_strategy(*pool.shadow)},
          {"sample", pool.spec.shadow->sample},
          {"asked", stats.asked},
          {"agreement", share(stats.agreed, stats.asked)},
          {"would_wait", stats.would_wait},
          {"would_refuse", stats.would_refuse},
          {"decision_ms", describe_times(stats.decision)},
          {"predicted_ttft_ms", side_by_side(&ShadowStats::Forecasts::first_token)},
          {"predicted_reply_ms", side_by_side(&ShadowStats::Forecasts::reply)}};
}

// Strict, since a slip here would swap the strategy of the wrong pool.
std::string pool_named_by(const http::Head& head, const Json& in_body) {
  if (head.query().size() > 1 && !head.query_value("pool"))
    throw HttpError{detail_response(422, "the only parameter of the query is pool")};
  std::string name = head.query_value("pool").value_or("");
  if (in_body.is_null()) return name;
  if (!in_body.is_string() || (!name.empty() && in_body != name))
    throw HttpError{detail_response(422, "pool: must be a pool's name, and the same as in the query")};
  return in_body.get<std::string>();
}

// The first, if `name` is empty.
PoolState pool_state(Dispatcher& dispatcher, const std::string& name) {
  Snapshot snapshot(dispatcher);
  std::vector<std::string> names;
  for (PoolState& pool : snapshot.pools) {
    if (name.empty() || pool.spec.name == name) return std::move(pool);
    names.push_back(pool.spec.name);
  }
  throw HttpError{
      detail_response(404, fmt::format("there is no pool \"{}\"; {}", printable(name), suggest(name, names)))};
}

StrategyChoice choice_in(Json body) {
  body.erase("pool");
  if (member(body, "name").is_null())
    throw HttpError{detail_response(422, R"(name: is required, as in {"name": "least_delay"})")};
  // So that what GET gave can be sent back.
  if (body.erase("file_digest") != 0) {
    for (const char* key : {"stages", "busy_ms", "quarantined", "quarantined_tenants", "faults", "last_fault"})
      body.erase(key);
  }
  StrategyChoice choice;
  try {
    read_strategy(Setting(body, ""), choice);
  } catch (const InputError& error) {
    throw HttpError{detail_response(422, error.what())};
  }
  return choice;
}

io::Task<http::Response> put_strategy(Dispatcher& dispatcher, Reconfigurer& reconfigurer,
                                      const http::Exchange& exchange) {
  const Json body = Fields(exchange.body).body();
  const std::string pool = pool_state(dispatcher, pool_named_by(exchange.head, member(body, "pool"))).spec.name;
  const io::Task<Reconfigurer::Result> swap = reconfigurer.swap(pool, choice_in(body));
  const Reconfigurer::Result result = co_await swap;
  if (!result.error.empty()) co_return detail_response(422, result.error);
  co_return json_response(describe_strategy(pool_state(dispatcher, pool)));
}

http::Response reloaded(const Reconfigurer::Result& result) {
  if (!result.error.empty()) return detail_response(422, result.error);
  return json_response({{"ok", true}, {"needs_restart", result.needs_restart}});
}

io::Task<http::Response> reload(Reconfigurer& reconfigurer) {
  const Reconfigurer::Result result = co_await reconfigurer.reload();
  co_return reloaded(result);
}

void add_figures(const PoolStats& stats, Json& to) {
  to["requests"] = stats.placed;
  for (std::size_t i = 0; i < kOutcomeNames.size(); ++i) to["outcomes"][kOutcomeNames[i]] = stats.outcomes[i];
  to["predicted_hit_rate"] = share(stats.predicted_cached_tokens, stats.prompt_tokens);
  to["reported_hit_rate"] = share(stats.reported_cached_tokens, stats.reported_prompt_tokens);
  to["ttft_ms"] = describe_times(stats.first_token);
  to["duration_ms"] = describe_times(stats.duration);
  to["queue_wait_ms"] = describe_times(stats.queue_wait);
}

Json describe_tenants(Dispatcher& dispatcher, const std::string& pool_name) {
  std::vector<std::pair<std::string, PoolStats>> copies;
  dispatcher.with([&](const Router& router, Time) {
    const Pool* pool = router.pools().find(pool_name);
    if (pool == nullptr) return;
    for (const auto& [tenant, stats] : pool->tenant_stats) copies.emplace_back(tenant, *stats);
  });
  Json tenants = Json::array();
  for (const auto& [tenant, stats] : copies) {
    tenants.push_back(Json{{"tenant", tenant}});
    add_figures(stats, tenants.back());
  }
  return tenants;
}

}  // namespace

Json describe_times(const Histogram& times) {
  if (times.count() == 0) return nullptr;
  return {{"count", times.count()},
          {"mean", 1000 * times.sum_s() / static_cast<double>(times.count())},
          {"p50", 1000 * times.quantile_s(0.5)},
          {"p90", 1000 * times.quantile_s(0.9)},
          {"p99", 1000 * times.quantile_s(0.99)}};
}

Json describe_pool(const PoolState& pool) {
  const PoolStats stats = pool.recent();
  Json described = {{"name", pool.spec.name},
                    {"weight", pool.spec.weight},
                    {"strategy", describe_strategy(pool)},
                    {"workers", pool.workers},
                    {"usable_workers", pool.usable_workers},
                    {"held", pool.held}};
  add_figures(stats, described);
  described["decision_ms"] = describe_times(stats.decision);
  described["shadow"] = describe_shadow(pool);
  return described;
}

void add_strategy_routes(ControlPlane& plane, Dispatcher& dispatcher, Reconfigurer& reconfigurer) {
  plane.add("GET", "/v1/strategy", [&](const http::Exchange& exchange) {
    return json_response(describe_strategy(pool_state(dispatcher, pool_named_by(exchange.head, nullptr))));
  });
  plane.add_waiting("PUT", "/v1/strategy",
                    [&](const http::Exchange& exchange) { return put_strategy(dispatcher, reconfigurer, exchange); });
  plane.add_waiting("POST", "/admin/reload", [&](const http::Exchange&) { return reload(reconfigurer); });
  plane.add("GET", "/v1/pools", [&](const http::Exchange&) {
    const Snapshot snapshot(dispatcher);
    Json pools = Json::array();
    for (const PoolState& pool : snapshot.pools) {
      pools.push_back(describe_pool(pool));
      pools.back()["tenants"] = describe_tenants(dispatcher, pool.spec.name);
    }
    return json_response({{"pools", std::move(pools)}});
  });
}

}  // namespace kvroute
