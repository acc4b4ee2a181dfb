#include "engine/routing/knowledge_view.hpp"

namespace kvroute {

void KnowledgeView::load(std::span<const KnowledgeId> ids, std::span<Kdn* const> fleet, Time now) {
  ids_ = ids;
  knowledge_.struct_size = 0;
  kdns_.clear();
  for (const Kdn* kdn : fleet) {
    if (now > kdn->expires_at) continue;
    kdns_.push_back(kdn);
    for (const KnowledgeId& id : ids) kdn->index->prefetch(id.key);
  }
  look_up();
  if (drop_silent_kdns()) look_up();
}

void KnowledgeView::look_up() {
  items_.clear();
  missing_.assign(kdns_.size(), 0);
  text_length_.assign(kdns_.size(), 0);
  kv_length_.assign(kdns_.size(), 0);
  for (std::size_t k = 0; k < kdns_.size(); ++k) {
    for (const KnowledgeId& id : ids_) {
      const KnowledgeItem* item = items_.emplace_back(kdns_[k]->index->find(id.key));
      if (item == nullptr) {
        ++missing_[k];
        continue;
      }
      text_length_[k] += item->length;
      kv_length_[k] += item->kv_ready ? item->length : 0;
    }
  }
  coverage_ = {.struct_size = sizeof coverage_,
               .missing = missing_.data(),
               .text_length = text_length_.data(),
               .kv_length = kv_length_.data()};
}

bool KnowledgeView::drop_silent_kdns() {
  std::uint32_t fewest_missing = UINT32_MAX;
  for (std::size_t k = 0; k < kdns_.size(); ++k) {
    if (kdns_[k]->reachable) fewest_missing = std::min(fewest_missing, missing_[k]);
  }
  const std::size_t before = kdns_.size();
  std::size_t kept = 0;
  for (std::size_t k = 0; k < before; ++k) {
    if (kdns_[k]->reachable || missing_[k] < fewest_missing) kdns_[kept++] = kdns_[k];
  }
  kdns_.resize(kept);
  return kept != before;
}

const kvr_knowledge& KnowledgeView::knowledge() {
  if (knowledge_.struct_size != 0) return knowledge_;
  texts_.clear();
  keys_.clear();
  lengths_.clear();
  for (std::size_t i = 0; i < ids_.size(); ++i) {
    texts_.push_back({ids_[i].text.data(), ids_[i].text.size()});
    keys_.push_back(std::uint64_t{ids_[i].key.low});
    const KnowledgeItem* first = nullptr;
    for (std::size_t k = 0; k < kdns_.size() && first == nullptr; ++k) first = items(k)[i];
    lengths_.push_back(first != nullptr ? first->length : 0);
  }
  knowledge_ = {sizeof knowledge_, static_cast<std::uint32_t>(ids_.size()), texts_.data(), keys_.data(),
                lengths_.data()};
  return knowledge_;
}

KnowledgePlan KnowledgeView::plan(std::uint32_t kdn) const {
  if (kdn == KVR_NONE) return {};
  KnowledgePlan plan{.handle = kdns_[kdn]->handle,
                     .kdn = kdns_[kdn]->spec,
                     .reachable = kdns_[kdn]->reachable,
                     .answering = !kdns_[kdn]->stale && kdns_[kdn]->reachable};
  plan.items.reserve(ids_.size());

  for (const KnowledgeItem* item : items(kdn)) plan.items.push_back(item != nullptr ? *item : KnowledgeItem{});
  return plan;
}

bool awaits_knowledge(const Registry& registry, const Request& request, Time now) {
  std::vector<Kdn*> kdns;
  registry.kdns_for(request.tenant, kdns);
  if (std::ranges::none_of(kdns, [now](const Kdn* kdn) { return kdn->is_awaited(now); })) return false;
  return std::ranges::none_of(kdns, [&](const Kdn* kdn) {
    const auto is_there = [kdn](const KnowledgeId& id) { return kdn->index->find(id.key) != nullptr; };
    return now <= kdn->expires_at && kdn->indexed && std::ranges::all_of(request.knowledge, is_there);
  });
}

KnowledgePlan next_best_kdn(const Registry& registry, const Request& request, KdnHandle failed, Time now) {
  std::vector<Kdn*> others;
  registry.kdns_for(request.tenant, others);
  std::erase_if(others, [&](const Kdn* kdn) { return kdn->handle == failed || !kdn->reachable; });
  KnowledgeView view;
  view.load(request.knowledge, others, now);
  const std::span missing(view.coverage().missing, view.kdns().size());
  const auto best = std::ranges::min_element(missing);
  if (best == missing.end() || *best == request.knowledge.size()) return {};
  return view.plan(static_cast<std::uint32_t>(best - missing.begin()));
}

}  // namespace kvroute
