#include "registry/registry.hpp"

#include <set>
#include "base/hash.hpp"

namespace kvroute {
namespace {

constexpr Duration kDepartedModelsKept = std::chrono::hours(24);
constexpr std::size_t kMaxDepartedModels = 65536;
constexpr std::size_t kMaxNamesOffered = 4096;

// The best that is not empty is offered.
enum class Standing { usable, backing_off, prefill_only, paused, draining, ejected, down, lacks_api, unavailable };

Standing standing_of(const Worker& worker, const WorkerQuery& query, Time now) {
  if (now > worker.expires_at || worker.asleep || std::ranges::find(query.avoid, worker.handle) != query.avoid.end())
    return Standing::unavailable;
  if (!worker.spec->has_labels(query.labels)) return Standing::unavailable;
  if (query.subset != nullptr && !query.subset->contains(worker.spec->url)) return Standing::unavailable;
  if (worker.draining && !query.stored_response) return Standing::unavailable;
  if (worker.spec->role == Role::prefill && !worker.spec->serves_alone()) return Standing::unavailable;
  if (worker.lacks(query.api, now)) return query.needs_api ? Standing::unavailable : Standing::lacks_api;
  if (!worker.healthy) return Standing::down;
  if (worker.draining) return Standing::draining;
  if (worker.paused) return Standing::paused;
  if (!worker.health.is_trusted(now)) return Standing::ejected;
  if (worker.spec->role == Role::prefill) return Standing::prefill_only;
  return worker.health.is_backing_off(now) ? Standing::backing_off : Standing::usable;
}

template <class Node>
Node& put_spec(NodeTable<Node>& table, typename Node::Spec spec) {
  Node* known = table.find(spec.id);
  Node& node = known != nullptr ? *known : table.add(spec.id);
  node.spec = std::make_shared<const typename Node::Spec>(std::move(spec));
  return node;
}

}  // namespace

Worker& Registry::put(WorkerSpec spec) {
  const Worker* known = workers_.find(spec.id);
  const bool moved = known != nullptr && known->spec->url != spec.url;
  const bool keeps_models = known != nullptr && !moved && known->spec->models == spec.models;
  const bool starts_empty = known == nullptr || moved || known->spec->identity.key() != spec.identity.key();
  const KvTransfer before = known != nullptr ? known->spec->transfer : KvTransfer();
  const bool keeps_traits = !starts_empty && keeps_models && before == spec.transfer &&
                            known->spec->role == spec.role && known->spec->api_key == spec.api_key;
  if (known != nullptr && !moved) spec.wants_local_rank = known->spec->wants_local_rank;
  const bool keeps_costs = !starts_empty && known->spec->costs == spec.costs;
  const bool keeps_hardware = known != nullptr && known->spec->hardware == spec.hardware;
  Worker& worker = put_spec(workers_, std::move(spec));
  if (!keeps_hardware) worker.load_costs = worker.stated_load_costs();
  if (!keeps_costs) worker.learned_costs.reset();
  roles_changed();
  if (starts_empty) prefixes_.reset(worker);
  if (moved) worker.counted_prompt_tokens = 0;
  const KvTransfer& transfer = worker.spec->transfer;
  if (!keeps_traits) worker.epoch.end();
  if (starts_empty && known != nullptr) worker.epoch.end_with_declaration();
  if (before.connector == Connector::none && transfer.connector != Connector::none) kv_movers_.push_back(&worker);
  if (before.connector != Connector::none && transfer.connector == Connector::none) std::erase(kv_movers_, &worker);
  if (keeps_models && !worker.models.empty()) return worker;
  std::vector<Model> declared;
  for (const std::string& id : worker.spec->models) declared.push_back({id});
  worker.models = ModelList(std::move(declared));
  return worker;
}

void Registry::remove(Worker& worker, Time now) {
  std::erase_if(departed_, [now](const auto& entry) { return now > entry.second.known_until; });
  for (const Model& model : worker.models.all()) {
    if (departed_.size() < kMaxDepartedModels || departed_.contains(model.id))
      departed_[model.id] = {now + kDepartedModelsKept, !model.parent.empty()};
  }
  prefixes_.forget(worker);
  std::erase(kv_movers_, &worker);
  roles_changed();
  workers_.remove(worker);
}

ModelEstimates& Registry::estimates(const Worker& worker, ModelRequest model) {
  EstimatesByModel& by_model = estimates_.at(worker.pool);
  const ModelMatch match = worker.models.match(model);
  const std::string_view name = match.fit == ModelFit::none ? "" : match.canonical;
  const auto found = by_model.find(name);
  return found != by_model.end() ? found->second : by_model[std::string(name)];
}

void Registry::forget_pool(std::uint32_t pool) {
  for (auto& [model, estimates] : estimates_.at(pool)) estimates = {};
  links_.erase(pool);
  token_sizes_.forget(pool);
}

const Registry::OtherSources& Registry::other_sources() const {
  if (other_sources_) return *other_sources_;
  OtherSources& found = other_sources_.emplace();
  for (Worker* worker : kv_movers_) {
    if (worker->spec->role != Role::prefill) found.decoding_pools.set(worker->pool);
    if (worker->spec->role == Role::prefill || worker->draining) found.workers.push_back(worker);
  }
  return found;
}

std::optional<double> Registry::link_token_s(const Worker& reader, Time now) const {
  if (const std::optional<double> own = reader.transfers.link.token_s(8, now)) return own;
  const auto shared = links_.find(reader.pool);
  return shared == links_.end() ? std::nullopt : shared->second.token_s(3, now);
}

void Registry::note_link_speed(Worker& reader, double token_s, Time now) {
  reader.transfers.link.observe(token_s, now);
  links_[reader.pool].observe(token_s, now);
}

Learned Registry::learned(const Worker& worker) const {
  Learned learned{worker.costs(), worker.cache_correction.factor()};
  for (const Model& model : worker.models.all()) {
    if (const std::optional<double> size = token_sizes_.learned(worker.pool, model.id))
      learned.bytes_per_token[model.id] = *size;
  }
  return learned;
}

void Registry::restore(Worker& worker, const Learned& learned) {
  if (learned.costs != worker.stated_costs()) worker.learned_costs = {learned.costs};
  worker.cache_correction.scale(learned.cache_factor / worker.cache_correction.factor(), 1e-3);
  for (const auto& [model, size] : learned.bytes_per_token) token_sizes_.assume(worker.pool, model, size);
}

Kdn& Registry::put(KdnSpec spec) {
  const Kdn* known = kdns_.find(spec.id);
  const bool moved = known != nullptr && known->spec->url != spec.url;
  Kdn& kdn = put_spec(kdns_, std::move(spec));
  if (moved) kdn = {.handle = kdn.handle, .spec = kdn.spec};  // Its index was of another store.
  kdn.address = "kdn://" + kdn.spec->url.authority();
  return kdn;
}

ModelMatch Registry::resolve(ModelRequest model) const {
  ModelMatch best = ModelList().match(model);
  for (const Worker* worker : workers_.all()) {
    if (const ModelMatch match = worker->models.match(model); match.fit > best.fit) best = match;
    if (best.fit == ModelFit::exact) break;
  }
  return best;
}

std::uint64_t Registry::cache_key(ModelRequest model) const {
  const ModelMatch match = resolve(model);
  const std::uint64_t key = hash64(match.adapter, hash64(match.canonical));
  // Engines differ in which adapter they take if a request names two.
  return model.adapter.empty() || model.adapter == match.adapter ? key : hash64(model.adapter, key);
}

const Registry::Offer& Registry::offer(Time now) const {
  std::uint64_t lists = 1;
  for (const Worker* worker : workers_.all()) {
    if (now <= worker->expires_at) lists = mix(lists, worker->models.hash());
  }
  if (lists == offer_.lists) return offer_;
  offer_ = {lists};
  std::set<std::string_view> bases;
  for (const Model* model : models(now)) {
    if (offer_.names.size() < kMaxNamesOffered) offer_.names.push_back(model->id);
    if (model->parent.empty() && bases.size() < 2) bases.insert(resolve({model->id}).canonical);
  }
  offer_.has_several_models = bases.size() > 1;
  return offer_;
}

bool Registry::has_worker_for(std::string_view model, const Labels* labels, Condition state, Time now) const {
  return std::ranges::any_of(workers_.all(), [&](const Worker* worker) {
    // A worker that is starting has yet to list its models, but one that takes envelopes may never do so.
    const bool has_it = worker->models.empty() ? worker->spec->kind == WorkerKind::proxy
                                               : worker->models.match({model}).fit >= ModelFit::respelled;
    return has_it && (worker->*state)(now) && worker->spec->has_labels(labels);
  });
}

std::vector<std::uint8_t> Registry::best_among(std::span<Worker* const> workers, const WorkerQuery& query, Time now) {
  Standing best = Standing::unavailable;
  for (const Worker* worker : workers) best = std::min(best, standing_of(*worker, query, now));
  std::vector<std::uint8_t> keep;
  for (const Worker* worker : workers) keep.push_back(standing_of(*worker, query, now) == best ? 1 : 0);
  return keep;
}

void Registry::collect(const WorkerQuery& query, ModelFit fit, Time now, std::vector<Worker*>& out) const {
  const bool names_model = !query.any_model && !query.model.name.empty();
  std::optional<bool> any_healthy;
  Standing best = Standing::lacks_api;
  for (Worker* worker : workers_.all()) {
    Standing standing = standing_of(*worker, query, now);
    if (query.keeps_last_resorts && standing < Standing::down) standing = Standing::usable;
    if (standing > best || (!query.any_model && !may_serve(*worker, query.model, fit))) continue;
    if (standing == Standing::down && names_model && worker->models.empty()) {
      // A silent worker whose list is unknown must not turn every misspelt model into a 502.
      if (!any_healthy)
        any_healthy =
            std::ranges::any_of(workers_.all(), [now](auto* w) { return w->healthy && now <= w->expires_at; });
      if (*any_healthy) continue;
    }
    if (standing < std::exchange(best, standing)) out.clear();
    out.push_back(worker);
  }
}

Lookup Registry::candidates(const WorkerQuery& query, Time now, std::vector<Worker*>& out) const {
  using enum Lookup::Result;
  out.clear();
  // No other worker is asked, since there the same id could be another tenant's.
  if (const std::string* id = query.stored_response ? objects_.find(*query.stored_response) : nullptr) {
    Worker* worker = workers_.find(*id);
    if (worker == nullptr || standing_of(*worker, query, now) == Standing::unavailable) return {no_worker};
    out.push_back(worker);
    return {found, ModelFit::exact};
  }
  if (const WorkerHandle* owner = query.stored_response ? responses_.find(*query.stored_response) : nullptr) {
    Worker* worker = workers_.find(*owner);
    if (worker != nullptr && worker->asleep) return {no_worker};
    if (worker != nullptr && standing_of(*worker, query, now) != Standing::unavailable &&
        (query.any_model || may_serve(*worker, query.model, ModelFit::on_demand))) {
      out.push_back(worker);
      return {found, ModelFit::exact};
    }
  }
  if (query.model.name.empty() && !query.any_model && offer(now).has_several_models) return {ambiguous};

  // The best fit is taken over all workers, usable or not: `qwen3:32b` must never fall back to `qwen3`.
  const ModelMatch best = resolve(query.model);
  const auto departed = best.fit < ModelFit::respelled ? departed_.find(query.model.name) : departed_.end();
  const bool has_departed = departed != departed_.end() && now <= departed->second.known_until &&
                            resolve({query.model.name}).fit < ModelFit::respelled;
  const ModelFit fit = has_departed ? ModelFit::exact : std::max(best.fit, ModelFit::base_only);
  collect(query, fit, now, out);
  if (!out.empty()) return {found, fit};

  const bool may_be_adapter = has_departed ? departed->second.is_adapter : best.adapter == query.model.name;
  if (query.may_guess && may_be_adapter && !query.model.name.empty()) {
    collect(query, ModelFit::on_demand, now, out);
    const auto has_other_base = [&](const Worker* worker) {
      return worker->models.match({best.base}).fit < ModelFit::exact;
    };
    if (best.fit == ModelFit::exact) std::erase_if(out, has_other_base);
    if (!out.empty()) return {found, ModelFit::on_demand};
  }
  const auto may_bring_it = [now](const Worker* worker) { return now <= worker->expires_at && worker->models.empty(); };
  const bool may_exist = best.fit >= ModelFit::base_only || has_departed || query.model.name.empty() ||
                         std::ranges::any_of(workers_.all(), may_bring_it) || model_names(now).empty();
  return {may_exist ? no_worker : unknown_model};
}

void Registry::kdns_for(std::string_view tenant, std::vector<Kdn*>& out) const {
  out = kdns_.all();
  std::set<std::string_view> closed;
  for (const Kdn* kdn : out) {
    if (kdn->spec->is_closed_to(tenant)) closed.insert(kdn->address);
  }
  std::erase_if(out, [&](const Kdn* kdn) { return closed.contains(kdn->address); });
}

std::vector<const Model*> Registry::models(Time now) const {
  std::vector<const Model*> out;
  std::map<std::string_view, std::size_t> places;
  for (const Worker* worker : workers_.all()) {
    if (now > worker->expires_at) continue;
    for (const Model& model : worker->models.all()) {
      const auto [place, is_new] = places.emplace(model.id, out.size());
      if (is_new) out.push_back(&model);
      // Clients size their prompts by the card.
      if (model.max_length < out[place->second]->max_length) out[place->second] = &model;
    }
  }
  return out;
}

bool Registry::ready(Time now) const {
  return std::ranges::any_of(workers_.all(), [now](const Worker* worker) { return worker->is_up(now); });
}

}  // namespace kvroute
