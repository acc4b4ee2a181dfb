// The pools of a config, and their strategies.
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "engine/config/sections.hpp"

#include <nlohmann/json.hpp>

namespace kvroute {
namespace {

using Keys = Setting::Keys;

// Fit for a metric's label, a header and a query as it is.
void read_plain_name(const Setting& setting, std::string& name) {
  setting.text(name);
  if (name.size() > 253 ||
      ascii_lower(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") != std::string::npos)
    setting.fail("must be at most 253 letters, digits, dots, dashes and underscores");
}

void read_pool(const Setting& setting, ConfigReader& reader, PoolConfig& pool) {
  setting.object([&](Keys& keys) {
    if (!keys["name"].given()) setting.fail(R"(has no name; add one, such as "name": "stable")");
    read_plain_name(keys["name"], pool.spec.name);
    keys["weight"].number(pool.spec.weight, 0, 1e9);
    pool.has_own_strategy = keys["strategy"].given();
    read_strategy(keys["strategy"], pool.spec.strategy);
    read_shadow(keys["shadow"], pool.spec.shadow);
    keys["workers_of"].text(pool.spec.workers_of);
    for (const auto& [name, value] : keys["labels"].map()) value.text(pool.worker_defaults.labels[name]);
    keys["worker_defaults"].object([&](Keys& traits) { read_worker_traits(traits, reader, pool.worker_defaults); });
    read_discovery(keys["discovery"], reader, pool.discovery);
    if (!pool.spec.workers_of.empty() && (keys["worker_defaults"].given() || keys["discovery"].given()))
      setting.fail("a pool that uses another's workers has none of its own to describe");
  });
  pool.worker_defaults.pool = pool.spec.name;
  pool.spec.models = pool.worker_defaults.models;
}

void read_parameters(const Setting& setting, std::string& config_json) {
  if (!setting.map().empty()) config_json = to_text(setting.json());
}

void read_stage(const Setting& setting, StageChoice& stage) {
  if (setting.is_text()) return setting.text(stage.name);
  setting.object([&](Keys& keys) {
    keys["name"].text(stage.name);
    read_parameters(keys["config"], stage.config_json);
    if (keys["on_fault"].given()) keys["on_fault"].either(stage.refuses_on_fault.emplace(), "refuse", "skip");
  });
  if (stage.name.empty()) setting.fail(R"(has no name; add one, such as "name": "reserve")");
}

void read_choice(Keys& keys, StrategyChoice& choice) {
  keys["name"].text(choice.name);
  read_parameters(keys["config"], choice.config_json);
  if (!keys["with"].given()) return;
  choice.states_stages = true;
  const std::vector<Setting> stages = keys["with"].one_or_list();
  if (stages.size() > kMaxStages) keys["with"].fail(fmt::format("has more than the limit of {} stages", kMaxStages));
  for (const Setting& stage : stages) read_stage(stage, choice.with.emplace_back());
}

// Each `require` for other tenants, or of another label, is a rule of its own.
bool restates(const StageChoice& own, const StageChoice& wider) {
  if (!equals_ignoring_case(own.name, wider.name)) return false;
  if (!equals_ignoring_case(own.name, "require")) return true;
  const Json left = parse_json(own.config_json), right = parse_json(wider.config_json);
  return member(left, "label") == member(right, "label") && member(left, "tenants") == member(right, "tenants");
}

}  // namespace

void inherit_filters(const StrategyChoice& wider, StrategyChoice& choice) {
  if (choice.states_stages && choice.with.empty()) return;
  std::vector<StageChoice> inherited = wider.with;
  std::erase_if(inherited, [&](const StageChoice& stage) {
    return std::ranges::any_of(choice.with, [&](const StageChoice& own) { return restates(own, stage); });
  });
  for (StageChoice& stage : inherited) stage.is_inherited = true;
  choice.with.insert(choice.with.begin(), inherited.begin(), inherited.end());
}

void read_strategy(const Setting& setting, StrategyChoice& choice) {
  if (setting.is_text()) return setting.text(choice.name);
  setting.object([&](Keys& keys) { read_choice(keys, choice); });
}

void read_shadow(const Setting& setting, std::optional<ShadowSpec>& shadow) {
  if (!setting.given()) return;
  StrategyChoice& choice = shadow.emplace(ShadowSpec{{.name = ""}}).strategy;
  if (setting.is_text()) return setting.text(choice.name);
  setting.object([&](Keys& keys) {
    read_choice(keys, choice);
    keys["sample"].number(shadow->sample, 1e-6, 1);
  });
}

ShadowSpec completed(ShadowSpec shadow, const StrategyChoice& serving) {
  StrategyChoice& choice = shadow.strategy;
  if (choice.name.empty() && choice.config_json == "{}") choice.config_json = serving.config_json;
  if (choice.name.empty()) choice.name = serving.name;
  if (choice.states_stages) {
    inherit_filters(serving, choice);
  } else {
    choice.with = serving.with;
  }
  return shadow;
}

void read_pool_name(const Setting& setting, const Config& config, std::string& name) {
  if (!setting.given()) return;
  setting.text(name);
  std::vector<std::string> names;
  for (const PoolConfig& pool : config.pools) {
    if (pool.spec.name == name && pool.spec.workers_of.empty()) return;
    if (pool.spec.name == name) setting.fail(fmt::format("the pool \"{}\" has no workers of its own", name));
    names.push_back(pool.spec.name);
  }
  setting.fail(fmt::format("\"{}\" is not in pools; {}", printable(name), suggest(name, names)));
}

void read_pools(const Setting& setting, ConfigReader& reader) {
  const std::vector<Setting> entries = setting.list();
  if (entries.empty()) return;
  if (entries.size() > kMaxPools) setting.fail(fmt::format("has more than the limit of {} entries", kMaxPools));
  std::vector<PoolConfig>& pools = reader.config.pools;
  pools.clear();
  for (const Setting& entry : entries) {
    PoolConfig pool;
    read_pool(entry, reader, pool);
    if (std::ranges::any_of(pools, [&](const PoolConfig& other) { return other.spec.name == pool.spec.name; }))
      entry.fail(fmt::format("the name \"{}\" is used twice; give each its own", pool.spec.name));
    if (pool.has_own_strategy) inherit_filters(reader.config.strategy, pool.spec.strategy);
    pools.push_back(std::move(pool));
  }
  for (const Setting& entry : entries) {
    std::string name;
    read_pool_name(Keys(entry)["workers_of"], reader.config, name);
  }
}

}  // namespace kvroute
