#include "engine/tenancy/tenant_table.hpp"

#include <algorithm>

#include "base/sha256.hpp"
#include "base/text.hpp"
#include "engine/tenancy/model_names.hpp"

namespace kvroute {

bool TenantPolicy::may_use(std::string_view model) const {
  return !models || std::ranges::any_of(*models, [model](const std::string& each) {
    return matches_glob(each, model) && std::ranges::count(each, ':') == std::ranges::count(model, ':');
  });
}

// Of a key that is listed twice, the first name and the earlier end hold.
std::optional<std::string> TenantTable::add_key(const ClientKey& key, const std::string& tenant) {
  Key& known = keys_.try_emplace(key.digest, Key{key, tenant}).first->second;
  if (known.tenant != tenant) return known.tenant;
  known.key.expires = std::min(known.key.expires, key.expires);
  std::string& secret = secrets_[tenant];
  if (secret.empty() || key.digest < secret) secret = key.digest;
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
  return key.empty() ? std::nullopt : by_digest(sha256_hex(key));
}

std::optional<Principal> TenantTable::by_digest(const std::string& digest) const {
  const auto found = keys_.find(digest);
  if (found == keys_.end()) return std::nullopt;
  Principal who = by_name(found->second.tenant);
  who.key = &found->second.key;
  return who;
}

}  // namespace kvroute
