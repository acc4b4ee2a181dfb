// Who the tenants are, and what each may do.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "engine/tenancy/client_key.hpp"
#include "engine/tenancy/tally.hpp"

namespace kvroute {

struct TenantPolicy {
  std::optional<std::int32_t> priority;            // The best that it may ask for, and the one that it gets unasked.
  std::optional<std::vector<std::string>> models;  // Names and globs; nothing if it may use any.
  std::map<std::string, std::string, std::less<>> required_labels;  // Of every worker that sees its prompts.
  double weight = 1;
  std::uint64_t tokens_per_minute = 0, tokens_per_day = 0;  // 0 is no limit.
  std::optional<bool> is_salted;                            // Unless it is stated, a tenant with keys is.
  std::string salt;                                         // Empty for the tenant's name.

  bool has_token_limit() const { return tokens_per_minute != 0 || tokens_per_day != 0; }
  const auto* labels() const { return required_labels.empty() ? nullptr : &required_labels; }
  // Here a `*` stands for no colon, since engines read `base:adapter` as two names.
  bool may_use(std::string_view model) const;
};

// Whom a request is from.
struct Principal {
  std::string_view name;  // Empty if it is anonymous.
  const TenantPolicy* policy = nullptr;
  bool is_listed = false;  // Its name is empty or is in the config, and so is not just what a client has sent.
  const ClientKey* key = nullptr;

  UsedName used_name() const { return {is_listed ? name : first_bytes(name, kMaxUsedNameBytes), is_listed}; }
  std::string_view key_name() const { return key != nullptr ? key->name : std::string_view(); }
  bool is_salted() const { return policy->is_salted.value_or(false); }
  std::string salt() const { return policy->salt.empty() ? "tenant " + std::string(name) : "text " + policy->salt; }
  // For the router's own hashes of its prompts; 0 if it has no salt.
  std::uint64_t salt_of_prompts() const { return is_salted() ? hash64(salt()) : 0; }
};

// Does not change once the config is read. A look-up takes as long with one tenant as with thousands.
class TenantTable {
 public:
  TenantPolicy usual;  // Of anonymous requests, and of names that are not listed.
  bool has_weights = false;
  bool has_salts = false;

  void add(const std::string& name, TenantPolicy policy);
  // An empty `tenant` makes it an anonymous key. If another tenant has the key, that one keeps it and is returned.
  std::optional<std::string> add_key(const ClientKey& key, const std::string& tenant);
  void clear_keys() {
    keys_.clear();
    secrets_.clear();
  }
  // The hash of one of the tenant's keys, which all routers agree on and no other tenant knows. It changes for one in N
  // of the keys that come or go. Empty if it has none.
  std::string_view secret_of(std::string_view tenant) const;
  // From then on, requests need a key, even if there is none.
  void require_keys() { requires_keys_ = true; }
  void let_keys_decide() { requires_keys_ = do_keys_decide_ = true; }

  bool requires_keys() const { return requires_keys_; }
  // Whether some tenant has keys. Then a request's key says whom it is from, and no header does.
  bool do_keys_decide() const { return do_keys_decide_; }
  // A tenant that has the only keys has nobody to share with.
  bool shares_fleet() const { return do_keys_decide_ ? secrets_.size() > 1 : has_weights; }

  // Those that the config lists, sorted.
  std::vector<std::string> names() const;
  // The result views `name`.
  Principal by_name(std::string_view name) const;
  // The same for a name that a gateway has sent, which is that of a listed tenant in any letter case.
  Principal by_header(std::string_view name) const;
  // Both also find a key that has expired.
  std::optional<Principal> by_key(std::string_view key) const;
  std::optional<Principal> by_digest(const std::string& digest) const;

 private:
  struct Key {
    ClientKey key;
    std::string tenant;
  };
  struct NameHash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
  };

  std::unordered_map<std::string, TenantPolicy, NameHash, std::equal_to<>> by_name_;
  // By hash, so that the time of a look-up says nothing of how much of a key is right.
  std::unordered_map<std::string, Key> keys_;
  std::unordered_map<std::string, std::string, NameHash, std::equal_to<>> secrets_;
  std::unordered_map<std::string, std::string> spellings_;  // By the name in lower case.
  bool requires_keys_ = false;
  bool do_keys_decide_ = false;
};

}  // namespace kvroute
