#include "engine/tenancy/tenant_table.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "engine/tenancy/model_names.hpp"

namespace kvroute {

bool TenantPolicy::may_use(std::string_view model) const {
  return !models || std::ranges::any_of(*models, [model](const std::string& each) {
    return matches_glob(each, model) && std::ranges::count(each, ':') == std::ranges::count(model, ':');
  });
}

std::optional<std::string> TenantTable::add_key(std::string_view key, const std::string& tenant) {
  if (const std::optional<Principal> holder = by_key(key))
    return holder->name == tenant ? std::nullopt : std::optional<std::string>(holder->name);
  keys_.emplace(hash64(key), Key{std::string(key), tenant});
  std::string& secret = secrets_[tenant];
  if (secret.empty() || hash64(key) < hash64(secret)) secret = key;
  return std::nullopt;
}

std::string_view TenantTable::secret_of(std::string_view tenant) const {
  const auto found = secrets_.find(tenant);
  return found == secrets_.end() ? std::string_view() : found->second;
}

std::vector<std::string> TenantTable::names() const {
  std::vector<std::string> names;
  names.reserve(by_name_.size());
  for (const auto& [name, policy] : by_name_) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

Principal TenantTable::by_name(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? Principal{name, &usual, name.empty()} : Principal{name, &found->second, true};
}

void TenantTable::add(const std::string& name, TenantPolicy policy) {
  by_name_[name] = std::move(policy);
  spellings_.try_emplace(ascii_lower(name), name);
}

Principal TenantTable::by_header(std::string_view name) const {
  const Principal exact = by_name(name);
  const auto listed = exact.is_listed ? spellings_.end() : spellings_.find(ascii_lower(name));
  return listed == spellings_.end() ? exact : by_name(listed->second);
}

std::optional<Principal> TenantTable::by_key(std::string_view key) const {
  for (auto [each, end] = keys_.equal_range(hash64(key)); each != end; ++each) {
    if (matches_secret(key, each->second.secret)) return by_name(each->second.tenant);
  }
  return std::nullopt;
}

}  // namespace kvroute
