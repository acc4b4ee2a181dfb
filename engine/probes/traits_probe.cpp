#include "engine/probes/traits_probe.hpp"

#include <nlohmann/json.hpp>

#include "base/log.hpp"
#include "engine/engines/engine_kind.hpp"
#include "engine/probes/weighing.hpp"
#include "engine/probes/weight_signs.hpp"

namespace kvroute {
namespace {

// Of a worker that lists more, only the adapters in use are measured.
constexpr std::size_t kFewAdapters = 8;
constexpr std::size_t kMostFormerWeights = 8;

// An engine that cannot give log-probabilities may say so with a 500.
bool may_pass(unsigned status, bool is_first_try) {
  return status == 0 || status == 429 || status >= 502 || (status == 500 && is_first_try);
}

std::uint64_t key_of(const EngineTraits& traits) {
  const auto json_of = [](const std::optional<WeightsSignature>& weights) {
    return weights ? weights->json() : Json();
  };
  Json all = Json::array({traits.stated, traits.has_new_weights, traits.rounds, json_of(traits.weights)});
  for (const WeightsSignature& former : traits.former) all.push_back(former.json());
  for (const auto& [id, adapter] : traits.adapters) all.push_back(Json::array({id, json_of(adapter.weights)}));
  return hash64(to_text(all));
}

io::Task<bool> answers_as_before(const AskEngine& ask, WeighedModel model, const WeightsSignature& known,
                                 std::size_t prompt) {
  const std::span<const std::string_view> one = std::span(kSignaturePrompts).subspan(prompt, 1);
  const Weighing now = co_await ask_prompts(ask, std::move(model), one);
  co_return !now.signature ||
      distance(now.signature->answers.front(), known.answers[prompt]) <= tolerance_between(known, known);
}

io::Task<bool> passes_spot_check(const AskEngine& ask, const TraitsOrder& order) {
  const EngineTraits& known = *order.epoch.traits;
  std::vector<std::pair<WeighedModel, const WeightsSignature*>> checks;
  if (known.weights) checks.emplace_back(WeighedModel{known.model}, &*known.weights);
  for (const TraitsOrder::Adapter& adapter : order.adapters) {
    const std::optional<WeightsSignature>& weights = known.adapters.at(adapter.id).weights;
    if (adapter.is_resident && weights) checks.emplace_back(WeighedModel{adapter.name}, &*weights);
  }
  for (const auto& check : checks) {
    const bool is_same = co_await answers_as_before(ask, check.first, *check.second, order.prompt);
    if (!is_same) co_return false;
  }
  co_return true;
}

// It keeps what `traits` have of the order's adapters.
io::Task<> weigh_adapters(const AskEngine& ask, const TraitsOrder& order, EngineTraits& traits) {
  auto known = std::exchange(traits.adapters, {});
  for (const TraitsOrder::Adapter& adapter : order.adapters) {
    WeighedAdapter& entry = traits.adapters[adapter.id] = std::move(known[adapter.id]);
    if (!traits.weights || (entry.weights && entry.root == adapter.root)) continue;
    const WeighedModel model{adapter.name};
    Weighing weighing = co_await measure_weights(ask, model);
    entry = {adapter.root, std::move(weighing.signature)};
  }
}

// Returns whether the signature has moved within the epoch. With no other sign, it must move far to count.
bool note_former_weights(const WeightsEpoch& epoch, EngineTraits& traits) {
  traits.has_new_weights = epoch.has_new_weights;
  traits.rounds = epoch.rounds;
  const EngineTraits* before = epoch.traits ? epoch.traits.get() : epoch.previous.get();
  if (before == nullptr || !before->weights || !traits.weights) return false;
  traits.former = before->former;
  const bool is_far =
      distance(*before->weights, *traits.weights) > tolerance_between(*before->weights, *traits.weights);
  if (!is_far && (epoch.traits || !is_beyond_noise(*before->weights, *traits.weights))) return false;
  if (traits.former.size() == kMostFormerWeights) traits.former.erase(traits.former.begin() + 1);
  traits.former.push_back(*before->weights);
  traits.has_new_weights = traits.has_new_weights || is_far;
  return is_far && (epoch.traits || !epoch.has_new_weights);
}

// Returns the problem, if there is one.
io::Task<std::string> weigh_base(const AskEngine& ask, const TraitsOrder& order, EngineTraits& traits) {
  const WeighedModel model{traits.model, traits.has_slots};
  Weighing weighing = co_await measure_weights(ask, model);
  if (weighing.status == 401 || weighing.status == 403)
    co_return "it wants a key for its weights signature; check its api_key_env";
  const EngineTraits* before = order.epoch.traits ? order.epoch.traits.get() : order.epoch.previous.get();
  const bool could_be_weighed = before != nullptr && before->weights && weighing.status != 200;
  if (!weighing.signature && (could_be_weighed || may_pass(weighing.status, order.is_first_try)))
    co_return "for its weights signature, it " + weighing.problem;
  if (!weighing.signature && before == nullptr)
    log::at(order.worker->transfer.connector == Connector::none ? log::Level::info : log::Level::warn,
            "the weights of worker {} are unknown: it {}", order.worker->id, weighing.problem);
  traits.has_refused_weighing = !weighing.signature && weighing.status != 200;
  traits.weights = std::move(weighing.signature);
  co_return "";
}

io::Task<std::string> find_engine_id(http::Client& client, const TraitsOrder& order, io::Cancel& cancel,
                                     EngineTraits& traits) {
  const WorkerSpec& worker = *order.worker;
  const WorkerSpec bootstrap{.url = {worker.transfer_host(), worker.transfer.port}};
  const AskEngine ask = asker_of(client, bootstrap, order.timeout, cancel);
  const http::Fetched reply = co_await ask("/query", "");
  const Json ranks = try_parse_json(reply.body);
  if (!worker.rank && ranks.is_object() && ranks.size() > 1)
    co_return fmt::format("it has {} data-parallel ranks, and a split must name one; set its dp_size", ranks.size());
  // A node that has only the later ranks may number them from 0.
  const Json& own = member(ranks, std::to_string(worker.rank_for_header()));
  traits.engine_id = text_at(own.is_null() ? member(ranks, std::to_string(worker.local_rank)) : own, "engine_id");
  if (!traits.engine_id.empty()) co_return "";
  co_return fmt::format("{}/query {}", bootstrap.url.text(), reply.ok() ? "does not list its rank" : reply.problem());
}

io::Task<Measurement> measure_all(http::Client& client, const AskEngine& ask, const TraitsOrder& order,
                                  io::Cancel& cancel) {
  const WorkerSpec& worker = *order.worker;
  Measurement found;
  CapabilityDraft draft = co_await probe_capabilities(ask);
  if (draft.may_be_incomplete) found.problem = "it does not answer on all of its routes";
  EngineTraits traits = std::move(draft.traits);
  if (!order.model.empty()) traits.model = order.model;
  if (!order.epoch.page.version.empty()) traits.stated[std::string(kWeightVersion)] = order.epoch.page.version;
  traits.was_weighed = order.wants_weights;
  if (found.problem.empty() && order.wants_weights && worker.serves_alone())
    found.problem = co_await weigh_base(ask, order, traits);
  if (found.problem.empty() && worker.transfer.connector == Connector::mooncake && worker.role != Role::decode)
    found.problem = co_await find_engine_id(client, order, cancel, traits);
  if (!found.problem.empty()) co_return found;
  found.has_moved = note_former_weights(order.epoch, traits);
  found.traits = std::move(traits);
  co_return found;
}

}  // namespace

std::vector<TraitsOrder::Adapter> adapters_to_weigh(const Worker& worker) {
  const std::vector<Model>& models = worker.models.all();
  std::vector<TraitsOrder::Adapter> adapters;
  for (const Model& model : models) {
    const bool is_resident = worker.adapters.contains(model.id);
    if (model.parent.empty() || (!is_resident && models.size() > kFewAdapters + 1)) continue;
    const std::string name =
        engine_kind(model.engine).names_adapters_by_base ? model.parent + ":" + model.id : model.id;
    adapters.push_back({model.id, model.root, name, is_resident});
  }
  return adapters;
}

bool has_just(const EngineTraits& traits, const std::vector<TraitsOrder::Adapter>& adapters) {
  return std::ranges::all_of(traits.adapters,
                             [&](const auto& each) {
                               return std::ranges::count(adapters, each.first, &TraitsOrder::Adapter::id) != 0;
                             }) &&
         std::ranges::all_of(adapters, [&](const TraitsOrder::Adapter& adapter) {
           const auto found = traits.adapters.find(adapter.id);
           return found != traits.adapters.end() && found->second.root == adapter.root;
         });
}

io::Task<Measurement> probe_traits(http::Client& client, const TraitsOrder& order, io::Cancel& cancel) {
  const AskEngine ask = asker_of(client, *order.worker, order.timeout, cancel);
  Measurement found;
  if (order.extent == TraitsOrder::Extent::spot_check) {
    const bool has_passed = co_await passes_spot_check(ask, order);
    if (has_passed) co_return found;
  }
  if (order.extent == TraitsOrder::Extent::adapters) {
    found.traits = *order.epoch.traits;
  } else {
    found = co_await measure_all(client, ask, order, cancel);
  }
  if (!found.traits) co_return found;
  co_await weigh_adapters(ask, order, *found.traits);
  found.traits->key = key_of(*found.traits);
  co_return found;
}

}  // namespace kvroute
