#include "registry/nodes/models.hpp"

#include <algorithm>
#include <map>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace kvroute {

ModelList::ModelList(std::vector<Model> models, bool loads_adapters)
    : models_(std::move(models)), loads_adapters_(loads_adapters) {
  constexpr std::string_view kDefaultTag = ":latest";
  std::map<std::string_view, std::uint32_t> first_with_root;
  std::uint32_t longest = 0;
  for (std::uint32_t i = 0; i < models_.size(); ++i) {
    const Model& model = models_[i];
    hash_ = hash64(model.id, hash64(model.parent, hash64(model.root, hash_)));
    names_.push_back({model.id, i});
    for (const std::string& alias : model.aliases) names_.push_back({alias, i});
    if (model.id.find(':') != std::string::npos) {
      const std::string lower = ascii_lower(model.id);
      tagged_names_.push_back({lower, i});
      if (lower.ends_with(kDefaultTag))
        tagged_names_.push_back({lower.substr(0, lower.size() - kDefaultTag.size()), i});
    }
    const bool is_base = model.parent.empty();
    canonical_.push_back(is_base && !model.root.empty() ? first_with_root.emplace(model.root, i).first->second : i);
    if (is_base) longest = std::max(longest, model.max_length);
  }
  if (longest != 0) max_length_ = longest;
  std::ranges::stable_sort(names_, {}, &Name::text);
  std::ranges::stable_sort(tagged_names_, {}, &Name::text);
}

const Model* ModelList::find(const std::vector<Name>& names, std::string_view name) const {
  const auto found = std::ranges::lower_bound(names, name, std::less(), &Name::text);
  return found != names.end() && found->text == name ? &models_[found->model] : nullptr;
}

ModelMatch ModelList::search(const ModelRequest& request) const {
  ModelMatch match{ModelFit::none, request.name, request.adapter, request.name};
  if (models_.empty()) return match;

  match.fit = ModelFit::exact;
  const Model* model = request.name.empty() ? &models_.front() : find(names_, request.name);
  if (model == nullptr) {
    match.fit = ModelFit::respelled;
    if (!tagged_names_.empty()) model = find(tagged_names_, ascii_lower(request.name));
  }
  if (const std::size_t colon = request.name.rfind(':'); model == nullptr && colon != std::string_view::npos) {
    model = find(names_, request.name.substr(0, colon));
    if (model != nullptr) match.adapter = request.name.substr(colon + 1);
  }
  if (model == nullptr) {
    if (!loads_adapters_) return {ModelFit::none, request.name, request.adapter, request.name};
    return {ModelFit::on_demand, models_.front().id, request.name, models_.front().id};
  }

  if (!model->parent.empty()) match.adapter = model->id;
  if (!match.adapter.empty() && find(names_, match.adapter) == nullptr) match.fit = ModelFit::base_only;
  match.base = model->parent.empty() ? model->id : model->parent;
  const Model* base = model->parent.empty() ? model : find(names_, model->parent);
  match.canonical = base == nullptr ? match.base : models_[canonical_[base - models_.data()]].id;
  return match;
}

}  // namespace kvroute
