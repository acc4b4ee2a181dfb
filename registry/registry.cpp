#include "registry/registry.hpp"

#include <set>

namespace kvroute {
namespace {

const Model* listed_model(const Worker& worker, std::string_view id) {
  const auto found = std::ranges::find(worker.models, id, &Model::id);
  return found == worker.models.end() ? nullptr : &*found;
}

bool lists(const Worker& worker, std::string_view model) {
  if (listed_model(worker, model) != nullptr) return true;
  const std::size_t colon = model.rfind(':');
  return colon != std::string_view::npos && listed_model(worker, model.substr(0, colon)) != nullptr;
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
  const bool had_fixed_models = known != nullptr && !known->spec->models.empty();
  const bool starts_empty = known == nullptr || moved || known->spec->identity.key() != spec.identity.key();
  Worker& worker = put_spec(workers_, std::move(spec));
  if (starts_empty) prefixes_.reset(worker);
  if (moved || had_fixed_models || !worker.spec->models.empty()) worker.models.clear();
  for (const std::string& id : worker.spec->models) worker.models.push_back({id});
  return worker;
}

void Registry::remove(Worker& worker) {
  prefixes_.forget(worker);
  workers_.remove(worker);
}

Kdn& Registry::put(KdnSpec spec) {
  const Kdn* known = kdns_.find(spec.id);
  const bool moved = known != nullptr && known->spec->url != spec.url;
  Kdn& kdn = put_spec(kdns_, std::move(spec));
  if (moved) kdn = {.handle = kdn.handle, .spec = kdn.spec};  // Its index was of another store.
  kdn.address = "kdn://" + kdn.spec->url.authority();
  return kdn;
}

ModelMatch Registry::candidates(std::string_view model, std::span<const WorkerHandle> avoid, Time now,
                                std::vector<Worker*>& out) const {
  out.clear();
  if (model.empty() && std::ranges::count_if(models(now), [](const Model* m) { return m->parent.empty(); }) > 1) {
    return ModelMatch::ambiguous;
  }
  bool known = model.empty();
  bool any_healthy = false;
  std::vector<Worker*> unhealthy;
  for (Worker* worker : workers_.all()) {
    const bool live = now <= worker->expires_at;
    any_healthy = any_healthy || (live && worker->healthy);
    const bool listed = lists(*worker, model);
    known = known || listed;
    if (!listed && !model.empty() && !worker->models.empty()) continue;
    if (!live || worker->draining || std::ranges::find(avoid, worker->handle) != avoid.end()) continue;
    (worker->usable(now) ? out : unhealthy).push_back(worker);
  }
  if (!out.empty()) return ModelMatch::found;

  // A silent worker whose list is unknown must not turn every misspelt model into a 502.
  if (any_healthy && !model.empty())
    std::erase_if(unhealthy, [](const Worker* w) { return !w->healthy && w->models.empty(); });
  // Of the stand-ins, those that pass their health check are the better bet.
  if (std::ranges::any_of(unhealthy, &Worker::healthy))
    std::erase_if(unhealthy, [](const Worker* w) { return !w->healthy; });
  out = std::move(unhealthy);
  if (!out.empty()) return ModelMatch::found;
  return known || models(now).empty() ? ModelMatch::no_worker : ModelMatch::unknown;
}

std::vector<const Model*> Registry::models(Time now) const {
  std::vector<const Model*> out;
  std::set<std::string_view> seen;
  for (const Worker* worker : workers_.all()) {
    if (now > worker->expires_at) continue;
    for (const Model& model : worker->models) {
      if (seen.insert(model.id).second) out.push_back(&model);
    }
  }
  return out;
}

bool Registry::ready(Time now) const {
  return std::ranges::any_of(workers_.all(),
                             [&](const Worker* w) { return w->healthy && !w->draining && now <= w->expires_at; });
}

bool may_serve(const Worker& worker, std::string_view model) {
  return model.empty() || worker.models.empty() || lists(worker, model);
}

ModelName model_name(const Worker& worker, std::string_view model) {
  if (model.empty() && !worker.models.empty()) model = worker.models.front().id;
  if (const Model* listed = listed_model(worker, model)) {
    return listed->parent.empty() ? ModelName{model, {}} : ModelName{listed->parent, model};
  }
  const std::size_t colon = model.rfind(':');
  if (colon == std::string_view::npos || worker.models.empty()) return {model, {}};
  return {model.substr(0, colon), model.substr(colon + 1)};
}

}  // namespace kvroute
