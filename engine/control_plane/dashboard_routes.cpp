#include "engine/control_plane/routes.hpp"

#include <nlohmann/json.hpp>

#include "engine/telemetry/denials.hpp"
#include "engine/telemetry/troubles.hpp"

namespace kvroute {
namespace {

constexpr auto kDashboardFiles = std::to_array<std::pair<std::string_view, std::string_view>>({
#include "embedded/dashboard.inc"
});

// Of a grid. The table of workers has every denial.
constexpr std::size_t kMaxGroups = 24;

// Nodes with one identity get the same verdicts, so they share a row or a column.
struct Group {
  const KvIdentity* identity;
  std::vector<std::string> ids;
};

template <class State>
std::vector<Group> groups_of(const std::vector<State>& nodes) {
  std::vector<Group> groups;
  for (const State& node : nodes) {
    const auto same =
        std::ranges::find(groups, node.identity.key(), [](const Group& group) { return group.identity->key(); });
    if (same != groups.end()) {
      same->ids.push_back(node.spec->id);
    } else if (groups.size() < kMaxGroups) {
      groups.push_back({&node.identity, {node.spec->id}});
    }
  }
  return groups;
}

Json cell_of(const Ruling& ruling) {
  return {{"verdict", name_of(ruling.verdict)}, {"allowed", ruling.allowed}, {"reason", ruling.reason}};
}

Json grid_of(const Snapshot& snapshot) {
  Gate gate(snapshot.gate_policy, nullptr);
  const std::vector<Group> workers = groups_of(snapshot.workers);
  Json columns = Json::array(), rows = Json::array();
  for (const Group& group : workers) columns.push_back(group.ids);
  for (const Group& kdns : groups_of(snapshot.kdns)) {
    Json cells = Json::array();
    for (const Group& group : workers) {
      cells.push_back(cell_of(*gate.rule({*kdns.identity, ""}, {*group.identity, ""}, false)));
    }
    rows.push_back({{"ids", kdns.ids}, {"cells", std::move(cells)}});
  }
  return {{"columns", std::move(columns)}, {"rows", std::move(rows)}};
}

// Workers that the gate lets share KV stand together, so that a fleet with one revision has one cell.
Json transfer_grid_of(const Snapshot& snapshot) {
  const WorkerGate gate(snapshot.gate_policy, nullptr);
  const auto judge = std::bind_front(judge_transfer, std::cref(gate));
  std::vector<const WorkerState*> firsts;
  Json columns = Json::array(), rows = Json::array();
  for (const WorkerState& worker : snapshot.workers) {
    if (worker.spec->transfer.connector == Connector::none) continue;
    const auto same = std::ranges::find_if(firsts, [&](const WorkerState* first) {
      const Ruling ruling = judge(*first, worker);
      return ruling.verdict != Compatibility::incompatible && ruling.reason == judge(worker, worker).reason &&
             ruling.reason == judge(*first, *first).reason;
    });
    const auto group = static_cast<std::size_t>(same - firsts.begin());
    if (group == kMaxGroups) continue;
    if (group == firsts.size()) firsts.push_back(&worker);
    columns[group].push_back(worker.spec->id);
  }
  for (const WorkerState* source : firsts) {
    Json cells = Json::array();
    for (const WorkerState* reader : firsts) cells.push_back(cell_of(judge(*source, *reader)));
    rows.push_back({{"ids", columns[rows.size()]}, {"cells", std::move(cells)}});
  }
  return {{"columns", std::move(columns)}, {"rows", std::move(rows)}};
}

Json or_null(std::optional<double> value) { return value ? Json(std::round(*value * 1e4) / 1e4) : Json(); }

Json hits_of(const Figures& figures) {
  return {{"prompt", figures.prompt_tokens},
          {"cached", figures.cached_tokens},
          {"measured", figures.reported_prompt_tokens}};
}

// An hour has many points, so each is a list. charts.js names its columns.
Json timeline_of(const std::vector<TimelinePoint>& points) {
  Json rows = Json::array();
  for (const TimelinePoint& each : points) {
    Json& row = rows.emplace_back(Json::array({or_null(each.unix_s)}));
    for (const std::uint64_t count : each.fates) row.push_back(or_null(static_cast<double>(count) / each.seconds));
    row.insert(row.end(), {each.inflight, each.held, or_null(each.measured_hit_rate), or_null(each.predicted_hit_rate),
                           or_null(each.first_token_s[0]), or_null(each.first_token_s[1]), or_null(each.reply_s[0]),
                           or_null(each.reply_s[1])});
  }
  return rows;
}

Json models_of(const Overview& overview) {
  Json models = Json::array();
  for (const auto& [name, recent] : overview.recent_by_model) {
    const auto saturation = overview.saturation.find(name);
    if (saturation == overview.saturation.end() && recent.requests() == 0) continue;
    Json outcomes;
    for (std::size_t i = 0; i < kFateNames.size(); ++i) outcomes[kFateNames.at(i)] = recent.fates.at(i);
    models.push_back({{"name", name},
                      {"saturation", saturation == overview.saturation.end() ? Json() : Json(saturation->second)},
                      {"requests", recent.requests()},
                      {"outcomes", std::move(outcomes)},
                      {"hits", hits_of(recent)},
                      {"ttft_ms", describe_times(recent.first_token)},
                      {"reply_ms", describe_times(recent.reply)}});
  }
  return models;
}

Json workers_of(const Overview& overview) {
  const Snapshot& snapshot = overview.snapshot;
  const std::vector<std::string> from_kdns = denials_from_kdns(snapshot),
                                 from_workers = denials_between_workers(snapshot);
  Json workers = Json::array();
  for (std::size_t i = 0; i < snapshot.workers.size(); ++i) {
    const WorkerState& worker = snapshot.workers[i];
    workers.push_back({{"id", worker.spec->id},
                       {"url", worker.spec->url.text()},
                       {"pool", worker.pool},
                       {"state", worker.condition.state},
                       {"isFault", worker.condition.is_fault()},
                       {"reason", worker.condition.reason},
                       {"lasted", to_seconds(worker.condition.lasted)},
                       {"slowness", overview.slowness[i]},
                       {"denial", from_workers[i].empty() ? from_kdns[i] : from_workers[i]},
                       {"role", name_of(worker.spec->role)},
                       {"inflight", worker.inflight},
                       {"capacity", worker.capacity},
                       {"requests", worker.placements},
                       {"hits", hits_of(overview.traffic.workers.at(worker.spec->id))},
                       {"fingerprint", worker.spec->identity.fingerprint()}});
  }
  return workers;
}

Json state_of(const Monitor& monitor, const RequestHistory& history) {
  constexpr std::array kSeverities = {"bad", "warn", "note"};
  const Overview overview = monitor.look();
  const Snapshot& snapshot = overview.snapshot;
  Json pools = Json::array(), troubles = Json::array(), kdns = Json::array();
  for (const PoolState& pool : snapshot.pools) pools.push_back(describe_pool(pool));
  for (const Trouble& each : find_troubles(overview, history)) {
    troubles.push_back({{"severity", kSeverities.at(static_cast<std::size_t>(each.severity))},
                        {"kind", each.kind},
                        {"finding", each.finding},
                        {"advice", each.advice}});
  }
  for (const KdnState& kdn : snapshot.kdns)
    kdns.push_back({{"id", kdn.spec->id}, {"problem", kdn.problem}, {"items", kdn.items}});
  return {{"troubles", std::move(troubles)}, {"timeline", timeline_of(monitor.timeline(overview))},
          {"models", models_of(overview)},   {"pools", std::move(pools)},
          {"workers", workers_of(overview)}, {"kdns", std::move(kdns)},
          {"grid", grid_of(snapshot)},       {"transferGrid", transfer_grid_of(snapshot)}};
}

http::Response file_response(std::string_view content, std::string_view type) {
  http::Response response{.body = std::string(content), .content_type = type};
  http::add_header(response.headers, "Content-Security-Policy",
                   "default-src 'self'; img-src data:; frame-ancestors 'none'");
  return response;
}

}  // namespace

void add_dashboard_routes(ControlPlane& plane, const Monitor& monitor, const RequestHistory& history) {
  for (const auto& [name, content] : kDashboardFiles) {
    const bool is_page = name.ends_with(".html");
    const http::Response file = file_response(
        content, is_page ? "text/html; charset=utf-8"
                         : (name.ends_with(".css") ? "text/css; charset=utf-8" : "text/javascript; charset=utf-8"));
    plane.add("GET", is_page ? "/" : "/dashboard/" + std::string(name),
              [file](const http::Exchange&) { return http::Response(file); });
    if (is_page) plane.set_sign_in_page(file);
  }
  plane.add("GET", "/dashboard/state",
            [&](const http::Exchange&) { return json_response(state_of(monitor, history)); });
}

}  // namespace kvroute
