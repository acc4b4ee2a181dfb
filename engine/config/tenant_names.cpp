// A rule for a tenant that does not exist applies to nobody, so every such name in a config is checked.
#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <ranges>

#include "base/input_error.hpp"
#include "base/suggest.hpp"
#include "base/text.hpp"
#include "engine/config/sections.hpp"

namespace kvroute {
namespace {

// Where the config lists no tenant, a header may bring any name. The empty one is that of anonymous requests.
void check_tenant(const std::string& name, const std::string& path, const TenantTable& table) {
  if (table.by_name(name).is_listed) return;
  const auto fail = [&](std::string_view problem) {
    throw InputError(fmt::format("{}: \"{}\" {}", printable(path), printable(name), problem));
  };
  if (name.find_first_of(",;") != std::string::npos) fail("is taken for one name; write a list, such as [red, blue]");
  if (trim(name) != name) fail("has white space around it");
  if (const std::vector<std::string> names = table.names(); !names.empty())
    fail("is not in tenants.overrides; " + suggest(name, names));
}

void check_tenants(const TenantNames& names, const std::string& path, const TenantTable& table) {
  if (!names) return;
  for (const std::string& name : *names) check_tenant(name, path, table);
}

}  // namespace

void read_tenant_names(const Setting& setting, TenantNames& names) {
  if (setting.is_blank()) setting.fail("is empty; list the tenants, or leave it out for all");
  if (!setting.given()) return;
  names.emplace();
  for (const Setting& entry : setting.one_or_list()) entry.text(names->emplace_back());
}

void check_tenants_of_stages(const StrategyChoice& choice, const std::string& path, const Config& config) {
  const auto is_own = [](const StageChoice& stage) { return !stage.is_inherited; };
  std::size_t position = 0;
  for (const StageChoice& stage : choice.with | std::views::filter(is_own)) {
    const std::string own = fmt::format("{}[{}].config", path, position++), where = own + ".tenants";
    const Json parameters = parse_json(stage.config_json);
    // As a template leaves them whose value is not set.
    if (member(parameters, "tenants").is_string() && text_at(parameters, "tenants").empty())
      throw InputError(where + ": is empty; list the tenants, or leave it out");
    if (equals_ignoring_case(stage.name, "require") && parameters.contains("value") && parameters["value"].is_null())
      throw InputError(own + ".value: is empty; give the value, or leave it out to allow any");
    // Whatever is no name and no list of names is the plugin's to judge.
    for (const Json& name : member(parameters, "tenants")) {
      if (member(parameters, "tenants").is_object() || (!name.is_string() && !name.is_number_integer())) continue;
      check_tenant(name.is_string() ? name.get<std::string>() : to_text(name), where, config.tenants);
    }
  }
}

void check_tenant_names(const Config& config) {
  const auto check = [&](const std::string& at, const StrategyChoice& choice, const std::optional<ShadowSpec>& shadow) {
    check_tenants_of_stages(choice, at + "strategy.with", config);
    if (shadow) check_tenants_of_stages(shadow->strategy, at + "shadow.with", config);
  };
  check("", config.strategy, config.shadow);
  for (std::size_t i = 0; i < config.pools.size(); ++i)
    check(fmt::format("pools[{}].", i), config.pools[i].spec.strategy, config.pools[i].spec.shadow);
  for (std::size_t i = 0; i < config.kdns.size(); ++i)
    check_tenants(config.kdns[i].tenants, fmt::format("kdns[{}].tenants", i), config.tenants);
  for (const auto& [id, node] : config.registry.nodes)
    check_tenants(node.tenants, fmt::format("registry.nodes.{}.tenants", id), config.tenants);
}

}  // namespace kvroute
