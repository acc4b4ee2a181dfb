#include "engine/gate/gate.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "engine/gate/same_weights.hpp"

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

bool lists_adapter(const KvIdentity& reader, std::string_view adapter) {
  return adapter.empty() ||
         std::ranges::any_of(member(reader.capabilities()->canonical(), "adapters"),
                             [&](const Json& each) { return text_at(each, "identifier") == adapter; });
}

// KV that is sound for a base model is garbage under an adapter. A worker that states its capabilities must list there
// every adapter that its engine could take the request to name, or the comparison has said nothing about it.
bool names_unlisted_adapter(const Request& request, const Worker& worker) {
  const KvIdentity& reader = worker.identity();
  if (!reader.capabilities()) return false;
  const std::string_view name = request.model;
  std::string_view adapter = worker.models.match(request.model_request()).adapter;
  // With no list to go by, a name that the capabilities do not give as their model may be an adapter's: if it could be
  // base:adapter, or if the worker has a list that it will not show us.
  if (worker.models.empty() && !name.empty() &&
      name != text_at(member(reader.capabilities()->canonical(), "model"), "identifier")) {
    const std::size_t colon = name.rfind(':');
    if (colon != std::string_view::npos || worker.models_need_key) adapter = name.substr(colon + 1);
  }
  return !lists_adapter(reader, adapter) || !lists_adapter(reader, request.adapter);
}

bool has_kv(const KnowledgeItem* item) { return item != nullptr && item->kv_ready; }

}  // namespace

void Gate::set_policy(const GatePolicy& policy) {
  if (policy != policy_) rulings_.clear();
  policy_ = policy;
  between_workers_.set_policy(policy);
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
  std::erase_if(counted, [&](const Difference& each) { return policy_.ignores(each.path); });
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

std::shared_ptr<const Ruling> Gate::rule_for(const Question& question, const KvIdentity& origin, bool at_stake) {
  static const auto kUnlistedAdapter = std::make_shared<const Ruling>(
      Ruling{Compatibility::incompatible, false, "the request names an adapter that the capabilities do not list"});
  static const auto kNewWeights = std::make_shared<const Ruling>(
      Ruling{Compatibility::incompatible, false, "the worker has been given new weights since it started"});
  if (question.reader.epoch.has_new_weights) return kNewWeights;
  if (names_unlisted_adapter(question.request, question.reader)) return kUnlistedAdapter;
  return rule({origin, question.store.spec->id}, {question.reader.identity(), question.reader.spec->id}, at_stake);
}

Gate::Answer Gate::assess(const Question& question) {
  Answer answer;
  const KvIdentity* origin = nullptr;
  std::shared_ptr<const Ruling> ruling;
  for (const KnowledgeItem* item : question.items) {
    if (!has_kv(item)) continue;
    if (origin != &question.store.origin_of(*item)) {
      origin = &question.store.origin_of(*item);
      ruling = rule_for(question, *origin, true);
    }
    if (!answer.has_kv || ruling->verdict > answer.ruling->verdict) answer.ruling = ruling;
    if (ruling->allowed) answer.kv_length += item->length;
    answer.has_kv = true;
  }
  if (!answer.has_kv) answer.ruling = rule_for(question, question.store.identity(), false);
  return answer;
}

std::optional<KvGrant> Gate::grant(const Question& question) {
  const auto& [request, store, items, reader] = question;
  const auto allows = [&](const KvIdentity& origin) { return rule_for(question, origin, false)->allowed; };
  std::vector<bool> covered;
  for (const KnowledgeItem* item : items)
    covered.push_back(has_kv(item) && rule_for(question, store.origin_of(*item), true)->allowed);

  // An item that is not indexed yet may turn out to have a fingerprint of its own, unless no other has.
  const bool may_differ = reader.identity().known() && (!store.indexed || store.index->has_origins());
  bool allows_ids = reader.spec->kind == WorkerKind::proxy && (!items.empty() || allows(store.identity()));
  for (const KnowledgeItem* item : items)
    allows_ids =
        allows_ids && (item != nullptr ? allows(store.origin_of(*item)) : !may_differ && allows(store.identity()));

  KvGrant grant(store, reader, std::move(covered), allows_ids);
  if (!grant.covers_any() && !allows_ids) return std::nullopt;
  return grant;
}

bool Gate::may_continue(const Request& request, const Worker& worker) const {
  const Author& author = *request.continues;
  if (policy_.resumes == ResumeScope::known_engines && !covers(policy_.resumes, worker.models.engine())) return false;
  if (worker.spec->kind == WorkerKind::proxy) return false;
  const ModelMatch name = worker.models.match(request.model_request());
  const EngineTraits *first = author.traits.get(), *second = worker.epoch.traits.get();
  const auto shows_weights = [](const EngineTraits* traits) {
    return traits != nullptr && (traits->weights || !traits->version().empty());
  };
  Compatibility weights = Compatibility::unknown;
  if (first != nullptr && second != nullptr) {
    weights = compare_weights(*first, *second, policy_).verdict;
    if (weights == Compatibility::incompatible || !may_share_adapter(*first, *second, name.adapter, policy_))
      return false;
  } else if (shows_weights(first) || shows_weights(second) || shows_weights(worker.epoch.previous.get())) {
    return false;
  }
  const Ruling ruling = judge_pair(author.identity, worker.identity());
  if (ruling.verdict == Compatibility::compatible) return true;
  if (ruling.verdict == Compatibility::incompatible && ruling.fields.empty()) return false;

  // How each lays out its KV does not matter, since none is moved.
  std::vector<Difference> differences = ruling.comparison.differences;
  std::erase_if(differences, [&](const Difference& each) {
    return (!covers("model", each.path) && !covers("tokenizer", each.path) && each.path != "adapters") ||
           policy_.ignores(each.path);
  });
  const Compatibility verdict = ruling.comparison.left ? judge(differences) : Compatibility::unknown;
  if (verdict != Compatibility::unknown) return verdict == Compatibility::compatible;
  // A signature is of one base model.
  if (second != nullptr && weights == Compatibility::compatible && name.canonical == second->model) return true;
  const Model* model = worker.models.base_of(request.model_request());
  const bool has_other_weights =
      model != nullptr && !model->root.empty() && !author.root.empty() && model->root != author.root;
  return !has_other_weights && !policy_.deny_unknown;
}

void Gate::count(const Question& question) {
  if (std::ranges::none_of(question.items, has_kv)) return;
  const std::shared_ptr<const Ruling> ruling = assess(question).ruling;
  if (ruling->allowed) {
    ++(ruling->verdict == Compatibility::compatible ? counts_.compatible : counts_.allowed_unknown);
    return;
  }
  ++counts_.denied;
  for (const std::string_view field : ruling->fields) ++counts_.denied_by_field[field];
  if (ruling->fields.empty()) ++counts_.denied_by_field["other"];
}

}  // namespace kvroute
