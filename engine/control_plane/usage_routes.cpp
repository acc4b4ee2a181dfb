#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "engine/control_plane/routes.hpp"

namespace kvroute {
namespace {

Json with_counts(Json row, const Tally& tally) {
  for (std::size_t i = 0; i < Tally::charged_tokens; ++i) row[Tally::kNames.at(i)] = tally.counts.at(i);
  row["refused"] = tally.refused();
  for (std::size_t i = Tally::kFirstCause; i < Tally::kNames.size(); ++i)
    row["refusals"][Tally::kNames.at(i)] = tally.counts.at(i);
  return row;
}

http::Response list_usage(const UsageBook& book, const http::Head& head) {
  const std::optional<std::string> tenant = head.query_value("tenant"), by = head.query_value("by");
  if (by && !equals_ignoring_case(*by, "key")) return detail_response(422, "by must be key, or be left out");
  std::map<std::tuple<std::string, std::string, std::string>, Tally> sums;
  for (const UsageBook::Row& row : book.rows()) {
    if (!tenant || row.names.tenant == *tenant)
      sums[{row.names.tenant, by ? row.names.key : "", row.names.model}] += row.tally;
  }
  Json rows = Json::array();
  for (const auto& [names, tally] : sums) {
    Json row = {{"tenant", std::get<0>(names)}, {"model", std::get<2>(names)}};
    if (by) row["key"] = std::get<1>(names);
    rows.push_back(with_counts(std::move(row), tally));
  }
  return json_response({{"usage", std::move(rows)}, {"since", book.since()}});
}

struct TenantSums {
  struct OfKey {
    Tally tally;
    std::optional<double> expires;  // Of the last to do so. Nothing if no key has this name now.
  };
  Tally tally;
  std::map<std::string, OfKey> keys;  // By name.
};

Json limit_json(std::uint64_t most, double used) {
  if (most == 0) return {};
  return {{"limit", most}, {"remaining", std::llround(std::max(static_cast<double>(most) - used, 0.0))}};
}

Json keys_of(const TenantSums& sums) {
  Json keys = Json::array();
  for (const auto& [name, key] : sums.keys) {
    if (name.empty() && !key.expires && sums.keys.size() == 1) continue;  // Its requests have had no key.
    const bool expires = std::isfinite(key.expires.value_or(HUGE_VAL));
    const char* state = !key.expires ? "removed" : (*key.expires <= io::unix_seconds() ? "expired" : "valid");
    keys.push_back(with_counts(
        {{"name", name}, {"state", state}, {"expires", expires ? Json(std::llround(*key.expires)) : Json()}},
        key.tally));
  }
  return keys;
}

http::Response list_tenants(Accounts& accounts, const Config& config, Dispatcher& dispatcher, const http::Head& head) {
  const double most = parse_number(head.query_value("limit").value_or("1000")).value_or(0);
  if (most < 1) return detail_response(422, "limit must be a number from 1 up");
  const std::string wanted = ascii_lower(head.query_value("match").value_or(""));
  std::map<std::string, TenantSums> tenants;
  for (const std::string& name : config.tenants.names()) tenants.try_emplace(name);
  for (const KeySource& source : config.key_sources) {
    for (const ClientKey& key : source.keys()) {
      std::optional<double>& expires = tenants[source.tenant].keys[key.name].expires;
      expires = std::max(expires.value_or(key.expires), key.expires);
    }
  }
  for (const UsageBook::Row& row : accounts.usage.rows()) {
    TenantSums& sums = tenants[row.names.tenant];
    sums.tally += row.tally;
    sums.keys[row.names.key].tally += row.tally;
  }
  const auto matches = [&](const auto& each) { return ascii_lower(each.first).find(wanted) != std::string::npos; };
  std::vector<const std::pair<const std::string, TenantSums>*> order;
  for (const auto& each : tenants) {
    if (matches(each) || std::ranges::any_of(each.second.keys, matches)) order.push_back(&each);
  }
  const std::size_t count = order.size();
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* each) { return each->second.tally[Tally::charged_tokens]; });
  order.resize(static_cast<std::size_t>(std::min(most, static_cast<double>(count))));

  std::map<std::string, double> buckets;
  for (const TokenBudgets::Charge& each : accounts.budgets.totals(io::now())) buckets[each.tenant] = each.tokens;
  std::vector<std::uint32_t> inflight;  // At this router alone.
  dispatcher.with([&](const Router& router, Time) {
    for (const auto* each : order) inflight.push_back(router.queue().tenants().inflight(each->first));
  });
  Json rows = Json::array();
  for (const auto* each : order) {
    const auto& [name, sums] = *each;
    const Principal who = config.tenants.by_name(name);
    const std::uint64_t today = accounts.days.taken(who.used_name(), day_of(io::unix_seconds()));
    Json row = with_counts({{"tenant", name}}, sums.tally);
    row["limits"] = {{"tokens_per_minute", limit_json(who.policy->tokens_per_minute, buckets[std::string(who.name)])},
                     {"tokens_per_day", limit_json(who.policy->tokens_per_day, static_cast<double>(today))},
                     {"max_inflight", limit_json(config.tenant_limits.of(name).max_inflight, inflight[rows.size()])}};
    row["keys"] = keys_of(sums);
    rows.push_back(std::move(row));
  }
  return json_response({{"tenants", std::move(rows)}, {"count", count}, {"since", accounts.usage.since()}});
}

}  // namespace

void add_usage_routes(ControlPlane& plane, Accounts& accounts, const LiveConfig& config, Dispatcher& dispatcher) {
  plane.add("GET", "/v1/usage",
            [&](const http::Exchange& exchange) { return list_usage(accounts.usage, exchange.head); });
  plane.add("GET", "/v1/tenants", [&](const http::Exchange& exchange) {
    return list_tenants(accounts, *config.get(), dispatcher, exchange.head);
  });
}

}  // namespace kvroute
