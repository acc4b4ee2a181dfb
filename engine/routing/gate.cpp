#include "engine/routing/gate.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace kvroute {
namespace {

// Rulings keep their capabilities alive, so the table is emptied when it fills. Only the work and a log line repeat.
constexpr std::size_t kMaxRulings = 16384;
constexpr std::size_t kMaxValueBytes = 80;

std::string describe(const std::vector<Difference>& differences, Compatibility verdict) {
  std::vector<std::string> parts;
  for (const Difference& each : differences) {
    if (each.kind == Difference::Kind::conflict) {
      parts.push_back(fmt::format("{} differs ({} against {})", each.path,
                                  printable(to_text(*each.left), kMaxValueBytes),
                                  printable(to_text(*each.right), kMaxValueBytes)));
    } else if (verdict == Compatibility::unknown) {
      parts.emplace_back(each.path);
    }
  }
  return verdict == Compatibility::unknown ? "not stated by both: " + listed(parts) : listed(parts);
}

}  // namespace

bool covers(std::string_view ignored, std::string_view path) {
  return ignored == path || ignored == path.substr(0, path.find('.'));
}

bool Gate::is_model_of(const KvIdentity& reader, std::string_view name) {
  if (!reader.capabilities()) return false;
  const Json& identifier = member(member(reader.capabilities()->canonical(), "model"), "identifier");
  return identifier.is_string() && identifier.get_ref<const std::string&>() == name;
}

std::shared_ptr<const Ruling> Gate::adapter_objection(const KvIdentity& reader, std::string_view adapter) {
  if (adapter.empty() || !reader.capabilities()) return nullptr;
  for (const Json& listed_adapter : member(reader.capabilities()->canonical(), "adapters")) {
    if (member(listed_adapter, "identifier").get_ref<const std::string&>() == adapter) return nullptr;
  }
  return std::make_shared<const Ruling>(
      Ruling{Compatibility::incompatible, false, "the request names an adapter that the capabilities do not list"});
}

Ruling Gate::judge_pair(const KvIdentity& maker, const KvIdentity& reader) const {
  using enum Compatibility;
  const std::uint64_t contradicted = KvIdentity::contradicted().key();
  if (maker.key() == contradicted || reader.key() == contradicted) {
    return {incompatible, false, "a heartbeat contradicts the stored fingerprint"};
  }
  if (!maker.known() || !reader.known()) {
    return {unknown, !policy_.deny_unknown,
            maker.known() ? "the worker states no capabilities"
                          : (reader.known() ? "the KDN states no capabilities" : "neither states its capabilities")};
  }
  const bool same = maker.fingerprint() == reader.fingerprint();
  if (!same && (!maker.capabilities() || !reader.capabilities())) {
    return {incompatible, false,
            fmt::format("the fingerprints differ ({} against {})", maker.fingerprint(), reader.fingerprint())};
  }

  const CapabilitiesPtr& made_under = maker.capabilities() ? maker.capabilities() : reader.capabilities();
  Ruling ruling{.comparison = compare(made_under, reader.capabilities() ? reader.capabilities() : made_under)};
  std::vector<Difference> counted = ruling.comparison.differences;
  std::erase_if(counted, [&](const Difference& each) {
    return std::ranges::any_of(policy_.ignore, [&](const std::string& ignored) { return covers(ignored, each.path); });
  });
  if (same && made_under && made_under->names_model()) {
    ruling.verdict = compatible;
    ruling.reason = "the fingerprints are equal";
  } else if (made_under && counted.empty()) {
    ruling.verdict = compatible;
    ruling.reason = ruling.comparison.differences.empty() ? "every field agrees" : "every field agrees or is ignored";
  } else {
    ruling.verdict = made_under ? judge(counted) : unknown;
    ruling.reason = describe(counted, ruling.verdict);
    for (const Difference& each : counted) {
      if (each.kind == Difference::Kind::conflict || ruling.verdict == unknown) ruling.fields.push_back(each.path);
    }
  }
  ruling.allowed = ruling.verdict == compatible || (ruling.verdict == unknown && !policy_.deny_unknown);
  return ruling;
}

const std::shared_ptr<const Ruling>& Gate::rule(Side maker, Side reader, bool at_stake) {
  if (rulings_.size() > kMaxRulings) rulings_.clear();
  Entry& entry = rulings_[{maker.identity.key(), reader.identity.key()}];
  if (!entry.ruling) entry.ruling = std::make_shared<const Ruling>(judge_pair(maker.identity, reader.identity));
  const Ruling& ruling = *entry.ruling;
  if (at_stake && !entry.logged && ruling.verdict != Compatibility::compatible && log_) {
    entry.logged = true;
    log_(ruling.allowed ? log::Level::info : log::Level::warn,
         fmt::format("gate: KV reuse {} from KDN {} on worker {}, and on any pair with their fingerprints: {}: {}",
                     ruling.allowed ? "allowed" : "denied", maker.id, reader.id, name_of(ruling.verdict),
                     ruling.reason));
  }
  return entry.ruling;
}

}  // namespace kvroute
