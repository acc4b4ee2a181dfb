// A count of cached tokens shows how much of a guess was right, so whoever could choose the head of a prompt could find
// a marker letter by letter. Therefore, once any tenant has a cache of its own, the others get a marker too.
#include "engine/pipeline/own_cache.hpp"

#include <fmt/format.h>

#include "base/sha256.hpp"
#include "engine/protocol/prompt_marker.hpp"

namespace kvroute {
namespace {

std::string name_of_cache(const Principal& who) { return who.is_salted() ? json_string(who.salt()) : "none"; }

// Every salt that a worker gets is a hash, so that no client can send another tenant's.
void add_salt(const Transaction& txn, std::vector<MemberEdit>& edits) {
  const bool is_sglangs = txn.route.api == Api::generate;
  edits.push_back({MemberEdit::Kind::set, is_sglangs ? "extra_key" : "cache_salt",
                   json_string(sha256_hex(name_of_cache(txn.who) + txn.scan.salts))});
  edits.push_back({MemberEdit::Kind::remove, is_sglangs ? "cache_salt" : "extra_key"});
}

}  // namespace

bool has_own_cache(const Transaction& txn) {
  return txn.config.tenants.has_salts && txn.scan.is_json && txn.scan.request.has_prefill &&
         txn.route.ownership != Ownership::object;
}

std::string marker_of(const Transaction& txn) {
  constexpr std::size_t kDigits = 12;
  const Principal& who = txn.who;
  const bool is_own = who.is_salted() && who.policy->salt.empty();
  const std::string secret(is_own ? txn.config.tenants.secret_of(who.name) : "");
  // The client's own salt has a part to itself, or a client could search for one that gives another's marker.
  const std::string clients = txn.scan.salts.empty() ? "" : " " + sha256_hex(txn.scan.salts).substr(0, kDigits);
  return fmt::format("[{}{}]", sha256_hex(name_of_cache(who) + secret).substr(0, kDigits), clients);
}

void keep_cache_apart(const Transaction& txn, Engine engine, std::string& body, std::vector<MemberEdit>& edits) {
  if (!has_own_cache(txn)) return;
  const Api api = txn.route.api;
  using enum EngineKind::Salt;
  const EngineKind& kind = engine_kind(engine);
  const EngineKind::Salt salt = kind.lacks_salt_in.have(api) ? refused : kind.salt;
  if (salt == heeded && !txn.who.is_salted() && txn.scan.salts.empty()) return;
  if (salt == heeded || salt == needed_by_all) return add_salt(txn, edits);

  std::optional<std::string> marked = txn.route.writes_tokens() ? with_marker(body, marker_of(txn)) : std::nullopt;
  const bool is_marked = marked.has_value();
  if (is_marked) body = *std::move(marked);
  if (kind.has_slots) {
    // It can also reuse what follows a difference. And /infill puts other text ahead of its prompt.
    edits.push_back({MemberEdit::Kind::set, "n_cache_reuse", "0"});
    if (!is_marked || (api == Api::other && txn.route.writes_tokens()))
      edits.push_back({MemberEdit::Kind::set, "cache_prompt", "false"});
    return;
  }
  if (salt == unknown || !txn.scan.salts.empty() || (!is_marked && txn.route.writes_tokens())) add_salt(txn, edits);
}

}  // namespace kvroute
