#include "engine/control_plane/routes.hpp"

#include <nlohmann/json.hpp>

namespace kvroute {
namespace {

constexpr std::string_view kPage =
#include "embedded/index.html.inc"
    ;
constexpr std::string_view kStyle =
#include "embedded/style.css.inc"
    ;
constexpr std::string_view kScript =
#include "embedded/app.js.inc"
    ;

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
  const auto judge = [&gate](const WorkerState& source, const WorkerState& reader) {
    const Connector connector = reader.spec->transfer.connector;
    if (source.spec->transfer.connector != connector)
      return Ruling{Compatibility::incompatible, false, "their connectors differ"};
    return gate.judge(can_do(connector, TransferKind::pull) ? TransferKind::pull : TransferKind::split, connector,
                      {source.identity, source.traits.get()}, {reader.identity, reader.traits.get()});
  };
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

// Running totals of all pools. The page draws their differences.
Json totals_of(const Snapshot& snapshot) {
  PoolStats sum;
  std::vector<std::uint64_t> first_tokens(Histogram::kBounds + 1);
  for (const PoolState& pool : snapshot.pools) {
    for (const auto count : {&PoolStats::placed, &PoolStats::prompt_tokens, &PoolStats::predicted_cached_tokens,
                             &PoolStats::reported_prompt_tokens, &PoolStats::reported_cached_tokens})
      sum.*count += pool.stats.*count;
    for (std::size_t i = 0; i < first_tokens.size(); ++i) first_tokens[i] += pool.stats.first_token.count_in(i);
  }
  return {{"placed", sum.placed},
          {"tokens", sum.prompt_tokens},
          {"cached", sum.predicted_cached_tokens},
          {"reportedTokens", sum.reported_prompt_tokens},
          {"reportedCached", sum.reported_cached_tokens},
          {"firstTokens", first_tokens}};
}

Json state_of(const Snapshot& snapshot) {
  Json pools = Json::array(), workers = Json::array(), decisions = Json::array(), bounds = Json::array();
  for (const PoolState& pool : snapshot.pools) pools.push_back(describe_pool(pool));
  for (const WorkerState& worker : snapshot.workers) {
    workers.push_back({{"id", worker.spec->id},
                       {"url", worker.spec->url.text()},
                       {"pool", worker.pool},
                       {"state", worker.state},
                       {"role", name_of(worker.spec->role)},
                       {"inflight", worker.inflight},
                       {"capacity", worker.capacity},
                       {"requests", worker.placements},
                       {"fingerprint", worker.spec->identity.fingerprint()}});
  }
  for (const Decided& each : snapshot.decisions) {
    decisions.push_back({{"age", to_seconds(snapshot.now - each.at)},
                         {"pool", each.pool},
                         {"worker", each.worker->id},
                         {"kdn", each.kdn ? each.kdn->id : ""},
                         {"kv", each.load_kv},
                         {"transfer", each.transfer},
                         {"source", each.source},
                         {"tokens", each.tokens},
                         {"cached", each.cached_tokens},
                         {"attempt", each.attempt + 1},
                         {"waited", 1000 * to_seconds(each.waited)}});
  }
  for (std::size_t i = 0; i < Histogram::kBounds; ++i) bounds.push_back(1000 * Histogram::bound_s(i));
  return {{"time", to_seconds(snapshot.now.time_since_epoch())},
          {"ready", snapshot.ready},
          {"inflight", snapshot.bookings},
          {"held", snapshot.held},
          {"totals", totals_of(snapshot)},
          {"bounds", std::move(bounds)},
          {"pools", std::move(pools)},
          {"workers", std::move(workers)},
          {"grid", grid_of(snapshot)},
          {"transferGrid", transfer_grid_of(snapshot)},
          {"decisions", std::move(decisions)}};
}

}  // namespace

void add_dashboard_routes(ControlPlane& plane, Dispatcher& dispatcher) {
  const auto add_file = [&](std::string_view path, std::string_view content, std::string_view type) {
    plane.add("GET", path, [content, type](const http::Exchange&) {
      http::Response response{.body = std::string(content), .content_type = type};
      http::add_header(response.headers, "Content-Security-Policy",
                       "default-src 'self'; img-src data:; frame-ancestors 'none'");
      return response;
    });
  };
  add_file("/", kPage, "text/html; charset=utf-8");
  add_file("/dashboard/style.css", kStyle, "text/css; charset=utf-8");
  add_file("/dashboard/app.js", kScript, "text/javascript; charset=utf-8");
  plane.add("GET", "/dashboard/state",
            [&](const http::Exchange&) { return json_response(state_of(Snapshot(dispatcher))); });
}

}  // namespace kvroute
