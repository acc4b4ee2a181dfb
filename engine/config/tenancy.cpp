// The sections of a config that say who may ask for what.
#include <fmt/core.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/input_error.hpp"
#include "base/text.hpp"
#include "engine/config/document.hpp"
#include "engine/config/key_list.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

using Keys = Setting::Keys;

constexpr std::size_t kMaxListedNames = 1024;  // In `models`, and in one tenant's list.

KeySource read_key_source(const Setting& variable, const Setting& file, ConfigReader& reader) {
  KeySource source;
  KeyList list = read_key_variable(reader.secret(variable));
  if (!list.problem.empty()) variable.fail("its variable is no list of keys with commas between them: " + list.problem);
  variable.text(source.variable);
  source.variable_keys = std::move(list.keys);
  reader.file(file, source.file);
  if (source.file.empty()) return source;
  try {
    list = read_key_file(read_text_file(source.file, kMaxDocumentBytes));
  } catch (const InputError& error) {
    file.fail(error.what());
  }
  if (!list.problem.empty()) file.fail(fmt::format("{}: {}", source.file, list.problem));
  source.file_keys = std::move(list.keys);
  source.is_file_watched = std::filesystem::is_regular_file(source.file);
  return source;
}

// Returns whether the section names a source of keys. An empty `tenant` stands for `auth`.
bool read_client_keys(const Setting& section, Keys& keys, const std::string& tenant, ConfigReader& reader) {
  const Setting variable = keys["keys_env"], file = keys["keys_file"];
  if (!variable.given() && !file.given()) {
    // A file that has been cut off here must not open the port to everyone.
    if (variable.is_blank() || file.is_blank()) section.fail("names no keys; give keys_env or keys_file a value");
    return false;
  }
  KeySource& source = reader.config.key_sources.emplace_back(read_key_source(variable, file, reader));
  source.tenant = tenant;
  const std::vector<ClientKey> all = source.keys();
  // A tenant's last key can be revoked by emptying its file.
  if (all.empty() && file.given() && tenant.empty()) file.fail("has no key; put one on each line");
  if (all.empty() && file.given())
    reader.config.warnings.push_back(fmt::format("{} has no key, so that tenant cannot call", printable(file.path())));
  for (const ClientKey& key : all) {
    if (const std::optional<std::string> holder = reader.config.tenants.add_key(key, tenant)) {
      section.fail(fmt::format("has a key that {} has too; give each its own",
                               holder->empty() ? "auth" : fmt::format("the tenant \"{}\"", printable(*holder))));
    }
  }
  return true;
}

void read_auth(const Setting& setting, ConfigReader& reader) {
  reader.config.states_auth = setting.given();
  if (setting.is_blank())
    setting.fail("names no keys; give keys_env or keys_file, or write auth: {} to let anyone call");
  setting.object([&](Keys& keys) {
    if (read_client_keys(setting, keys, "", reader)) reader.config.tenants.require_keys();
  });
}

std::vector<std::string> read_model_list(const Setting& setting) {
  std::vector<std::string> names;
  for (const Setting& entry : setting.one_or_list()) entry.text(names.emplace_back());
  if (names.size() > kMaxListedNames) setting.fail(fmt::format("has more than the limit of {} names", kMaxListedNames));
  return names;
}

// Tenants with one text share a cache, so a word that was meant as a flag must not be taken for a text.
void read_salt(const Setting& setting, TenantPolicy& policy) {
  if (!setting.given()) return;
  policy.salt.clear();
  if (setting.json().is_boolean()) return setting.flag(policy.is_salted.emplace());
  policy.is_salted = true;
  setting.text(policy.salt);
  const auto is_one_of = [word = ascii_lower(policy.salt)](std::string_view words) {
    return std::ranges::count(split(words, ' '), word) != 0;
  };
  if (is_one_of("true t yes y on 1 enable enabled")) policy.salt.clear();
  if (is_one_of("false f no n off 0 disable disabled none null auto default own private random tenant"))
    setting.fail("must be true, false, or a name that you have made up for a cache which several tenants share");
}

void read_tenant_policy(Keys& keys, TenantPolicy& policy, TenantTable& table) {
  if (const Setting priority = keys["priority"]; priority.given()) {
    double value = 0;
    priority.number(value, INT32_MIN, INT32_MAX);
    if (value != std::floor(value)) priority.fail("must be a whole number; the lowest goes first");
    policy.priority = static_cast<std::int32_t>(value);
  }
  const Setting models = keys["models"];
  if (models.is_blank()) models.fail(R"(is empty; list the models, or write ["*"] for all or [] for none)");
  if (models.given()) policy.models = read_model_list(models);
  if (policy.models && std::ranges::count(*policy.models, "*") != 0) policy.models.reset();
  const Setting required = keys["require"];
  if (required.is_blank()) required.fail("is empty; write labels, such as {region: eu}");
  for (const auto& [label, value] : required.map()) {
    if (!value.given()) value.fail("needs the value that a worker's label must have");
    value.text(policy.required_labels[label]);
  }
  keys["weight"].number(policy.weight, 0.001, 1e6);
  table.has_weights = table.has_weights || keys["weight"].given();
  keys["tokens_per_minute"].integer(policy.tokens_per_minute, 0, 1ULL << 50U);
  keys["tokens_per_day"].integer(policy.tokens_per_day, 0, 1ULL << 50U);
  read_salt(keys["cache_salt"], policy);
  table.has_salts = table.has_salts || policy.is_salted == true;
}

void read_tenant_limits(Keys& keys, TenantLimits& limits) {
  keys["max_inflight"].integer(limits.max_inflight, 0, 1'000'000);
  keys["max_queued"].integer(limits.max_queued, 0, 1'000'000);
}

void read_tenant(const std::string& name, const Setting& setting, ConfigReader& reader) {
  TenantTable& table = reader.config.tenants;
  TenantSettings& limits = reader.config.tenant_limits;
  TenantPolicy policy = table.usual;
  setting.object([&](Keys& keys) {
    read_tenant_limits(keys, limits.by_name[name] = limits.named);
    read_tenant_policy(keys, policy, table);
    if (!read_client_keys(setting, keys, name, reader)) return;
    if (name.empty()) setting.fail("needs a name; keys without one go under auth");
    table.let_keys_decide();
    policy.is_salted = policy.is_salted.value_or(true);
    table.has_salts = table.has_salts || *policy.is_salted;
  });
  table.add(name, std::move(policy));
}

// An entry without keys may be that of a tenant which has been shut out. But a rule there was meant for someone.
void check_keyless(const std::vector<std::pair<std::string, Setting>>& tenants, Config& config) {
  std::map<std::string, std::size_t> spellings;
  for (const auto& [name, own] : tenants) ++spellings[ascii_lower(name)];
  for (const auto& [name, own] : tenants) {
    if (name.empty() || own.json().contains("keys_env") || own.json().contains("keys_file")) continue;
    constexpr std::string_view kProblem = "has no keys, so no request can be that tenant's";
    if (own.json().contains("require") || spellings[ascii_lower(name)] > 1) own.fail(kProblem);
    config.warnings.push_back(fmt::format("{} {}", printable(own.path()), kProblem));
  }
}

void read_tenants(const Setting& setting, ConfigReader& reader) {
  Config& config = reader.config;
  setting.object([&](Keys& keys) {
    read_tenant_limits(keys, config.tenant_limits.named);
    read_tenant_limits(keys, config.tenant_limits.anonymous);
    read_tenant_policy(keys, config.tenants.usual, config.tenants);
    // One text for all would put all tenants into one cache.
    if (!config.tenants.usual.salt.empty())
      keys["cache_salt"].fail("must be true or false here; each tenant gets its own");
    const auto tenants = keys["overrides"].map();
    for (const auto& [name, own] : tenants) read_tenant(name, own, reader);
    if (config.tenants.do_keys_decide()) check_keyless(tenants, config);
  });
}

void check_target(const Setting& setting, std::string_view model) {
  if (model.empty() || is_glob(model)) setting.fail("must name one model, without a *");
}

ModelRule read_model_rule(const Setting& setting) {
  ModelRule rule;
  if (setting.given() && !setting.json().is_structured()) {
    setting.text(rule.split.emplace_back().model);
    check_target(setting, rule.split.front().model);
    return rule;
  }
  if (setting.json().is_array()) setting.fail("must be a model's name, or have split, fallback, wait_s or max_tokens");
  setting.object([&](Keys& keys) {
    for (const auto& [model, weight] : keys["split"].map()) {
      check_target(weight, model);
      if (!weight.given()) weight.fail("needs a weight, such as 50");
      weight.number(rule.split.emplace_back(ModelRule::Side{model}).weight, 0, 1e9);
    }
    if (keys["split"].given() && std::ranges::none_of(rule.split, [](const auto& side) { return side.weight > 0; }))
      keys["split"].fail("needs a model with a weight above 0");
    for (const Setting& entry : keys["fallback"].one_or_list()) {
      entry.text(rule.fallback.emplace_back());
      check_target(entry, rule.fallback.back());
    }
    keys["wait_s"].seconds_or_zero(rule.wait);
    keys["max_tokens"].integer(rule.max_tokens, 1, INT32_MAX);
  });
  return rule;
}

void read_model_names(const Setting& setting, ModelNames& names) {
  ModelNames::Rules rules;
  for (const auto& [name, rule] : setting.map()) rules[name] = read_model_rule(rule);
  if (rules.size() > kMaxListedNames) setting.fail(fmt::format("has more than the limit of {} names", kMaxListedNames));
  try {
    names = ModelNames(rules);
  } catch (const InputError& error) {
    setting.fail(error.what());
  }
}

}  // namespace

void read_tenancy(Keys& keys, ConfigReader& reader) {
  read_auth(keys["auth"], reader);
  read_tenants(keys["tenants"], reader);
  read_model_names(keys["models"], reader.config.models);
}

}  // namespace kvroute
