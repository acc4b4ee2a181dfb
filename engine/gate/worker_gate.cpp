#include "engine/gate/worker_gate.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "engine/gate/same_weights.hpp"

namespace kvroute {
namespace {

// Either table is emptied when it fills. Only the work and a log line repeat.
constexpr std::size_t kMaxPairs = 65536;
constexpr std::size_t kMaxShownBytes = 80;

constexpr std::string_view kUnmeasured = "unmeasured";

// A prefill worker and its decoder may be laid out differently on purpose, and NIXL converts between block sizes.
bool must_agree(std::string_view path, TransferKind kind, Connector connector) {
  if (path == "kv_cache.block_size") return connector != Connector::nixl;
  if (covers("parallelism", path)) return kind == TransferKind::pull && path != "parallelism.data_parallel_size";
  return covers("model", path) || covers("tokenizer", path) || covers("kv_cache", path) ||
         path == "runtime.vllm_version";
}

Ruling denial(std::string_view field, std::string reason, Compatibility verdict = Compatibility::incompatible) {
  return {.verdict = verdict, .reason = std::move(reason), .fields = {field}};
}

class Conflicts {
 public:
  void add(std::string_view field, std::string reason) {
    if (std::ranges::count(fields_, field) != 0) return;
    fields_.push_back(field);
    reasons_.push_back(std::move(reason));
  }
  void add(std::string_view path, std::string_view a, std::string_view b) {
    add(path,
        fmt::format("{} differs ({} against {})", path, printable(a, kMaxShownBytes), printable(b, kMaxShownBytes)));
  }
  void compare_stated(std::string_view path, const EngineTraits& a, const EngineTraits& b) {
    const auto left = a.stated.find(path), right = b.stated.find(path);
    if (left != a.stated.end() && right != b.stated.end() && left->second != right->second)
      add(path, left->second, right->second);
  }

  bool empty() const { return fields_.empty(); }
  Ruling ruling() const {
    return {.verdict = Compatibility::incompatible, .reason = listed(reasons_), .fields = fields_};
  }

 private:
  std::vector<std::string_view> fields_;
  std::vector<std::string> reasons_;
};

// Where the worker has loaded the adapter from, as far as it says; nothing if it does not list it.
std::optional<std::string_view> adapter_root(const Worker& worker, std::string_view adapter) {
  const auto found = std::ranges::find(worker.models.all(), adapter, &Model::id);
  return found == worker.models.all().end() ? std::nullopt : std::optional<std::string_view>(found->root);
}

bool have_same_adapter(const Worker& a, const Worker& b, std::string_view adapter) {
  const auto root = adapter_root(a, adapter);
  const CapabilitiesPtr &left = a.identity().capabilities(), &right = b.identity().capabilities();
  return root && root == adapter_root(b, adapter) &&
         (!left || !right || member(left->canonical(), kAdaptersField) == member(right->canonical(), kAdaptersField));
}

WorkerGate::Side side_of(const Worker& worker) { return {worker.identity(), worker.epoch.traits.get()}; }
std::uint64_t key_of(WorkerGate::Side side) {
  return mix(side.identity.key(), side.traits != nullptr ? side.traits->key + 1 : 0);
}

}  // namespace

void WorkerGate::set_policy(const GatePolicy& policy) {
  if (policy != policy_) rulings_.clear();
  policy_ = policy;
}

Ruling WorkerGate::judge(TransferKind kind, Connector connector, Side source, Side reader) const {
  using enum Compatibility;
  const std::uint64_t contradicted = KvIdentity::contradicted().key();
  if (source.identity.key() == contradicted || reader.identity.key() == contradicted)
    return denial("other", "a heartbeat contradicts the stored fingerprint");
  if (source.traits == nullptr || reader.traits == nullptr)
    return denial(kUnmeasured, "a worker has not been measured since it last started or changed", unknown);

  Conflicts conflicts;
  const Ruling weighed = compare_weights(*source.traits, *reader.traits, policy_);
  const Compatibility weights = weighed.verdict;
  if (weights == incompatible) conflicts.add(weighed.fields.front(), weighed.reason);
  const auto counts = [&](std::string_view path) {
    return must_agree(path, kind, connector) && !policy_.ignores(path);
  };
  const Comparison declared = compare(source.identity.capabilities(), reader.identity.capabilities());
  bool is_all_declared = declared.left != nullptr;
  for (const Difference& each : declared.differences) {
    if (!counts(each.path)) continue;
    is_all_declared = false;
    if (each.kind == Difference::Kind::conflict) conflicts.add(each.path, to_text(*each.left), to_text(*each.right));
  }
  for (const std::string_view path : kComparedPaths) {
    if (counts(path)) conflicts.compare_stated(path, *source.traits, *reader.traits);
  }
  // The path is only a hint of the weights, but NIXL's own handshake fails if it differs.
  if ((weights == unknown || connector == Connector::nixl) && !policy_.ignores(kModelPath))
    conflicts.compare_stated(kModelPath, *source.traits, *reader.traits);
  if (!conflicts.empty()) return conflicts.ruling();

  if (weights == compatible) return {compatible, true, "the weights signatures agree, as does all else that is known"};
  if (is_all_declared ||
      (declared.left && declared.left->names_model() && source.identity.key() == reader.identity.key()))
    return {compatible, true, "the declared capabilities agree"};
  return {unknown, !policy_.deny_unknown, "the weights are unknown, and all that is known agrees", {}, {kWeightsField}};
}

const Ruling& WorkerGate::rule(const Question& question) {
  static const Ruling kOtherAdapter =
      denial(kAdaptersField, "they do not both list the request's adapter, from one path");
  static const Ruling kOtherModel = denial(kUnmeasured, "only the first model of a worker is measured");
  const auto& [kind, request, source, reader] = question;
  const std::string_view named = reader.models.match(request.model_request()).adapter;
  for (const Worker* worker : {&source, &reader}) {
    const ModelMatch name = worker->models.match(request.model_request());
    for (const std::string_view adapter : {name.adapter, std::string_view(request.adapter)}) {
      if (!adapter.empty() && !have_same_adapter(source, reader, adapter)) return kOtherAdapter;
    }
    const EngineTraits* traits = worker->epoch.traits.get();
    if (traits != nullptr && !traits->model.empty() && traits->model != name.canonical) return kOtherModel;
  }
  const Connector connector = reader.spec->transfer.connector;
  const std::uint64_t way = mix(static_cast<std::uint64_t>(kind), static_cast<std::uint64_t>(connector));
  const std::uint64_t key = hash64(named, mix(mix(way, key_of(side_of(source))), key_of(side_of(reader))));
  if (const auto known = rulings_.find(key); known != rulings_.end()) return known->second;
  if (rulings_.size() == kMaxPairs) rulings_.clear();
  Ruling ruling = judge(kind, connector, side_of(source), side_of(reader));
  if (ruling.allowed && !may_share_adapter(*source.epoch.traits, *reader.epoch.traits, named, policy_))
    ruling = denial(kAdaptersField, "the request's adapter has not been measured to have the same weights on both");
  return rulings_[key] = std::move(ruling);
}

const Ruling& WorkerGate::assess(const Question& question) {
  const Ruling& ruling = rule(question);
  const auto& [kind, request, source, reader] = question;
  if (ruling.allowed || !log_ || !source.epoch.traits || !reader.epoch.traits) return ruling;
  if (logged_.size() == kMaxPairs) logged_.clear();
  if (logged_.insert(hash64(ruling.fields.front(), mix(key_of(side_of(reader)), reader.handle.slot))).second) {
    log_(log::Level::warn, fmt::format("gate: a {} from worker {} to worker {} is denied: {}", name_of(kind),
                                       source.spec->id, reader.spec->id, ruling.reason));
  }
  return ruling;
}

std::optional<TransferGrant> WorkerGate::grant(const Question& question) {
  if (!assess(question).allowed) return std::nullopt;
  return TransferGrant(question.kind, question.source, question.reader);
}

void WorkerGate::count_denial(const Ruling& ruling) {
  for (const std::string_view field : ruling.fields) ++denials_[field];
}

}  // namespace kvroute
