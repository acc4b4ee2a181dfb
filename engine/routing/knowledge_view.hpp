#pragma once

#include <span>

#include "engine/routing/plan.hpp"
#include "kvroute/strategy.h"

namespace kvroute {

// What the candidate KDNs have of one request's knowledge: one look-up per id and KDN, whatever the size of the index.
class KnowledgeView {
 public:
  // Looks the ids up in the live KDNs. One that has stopped answering is left out where another has as much.
  void load(std::span<const KnowledgeId> ids, std::span<Kdn* const> fleet, Time now);

  const std::vector<const Kdn*>& kdns() const { return kdns_; }
  // One per id; null where the KDN lacks it.
  std::span<const KnowledgeItem* const> items(std::size_t kdn) const {
    return std::span(items_).subspan(kdn * ids_.size(), ids_.size());
  }
  const kvr_coverage& coverage() const { return coverage_; }
  const kvr_knowledge& knowledge();

  // It has no grant until the gate has spoken.
  KnowledgePlan plan(std::uint32_t kdn) const;

 private:
  void look_up();
  bool drop_silent_kdns();

  std::span<const KnowledgeId> ids_;
  std::vector<const Kdn*> kdns_;
  std::vector<const KnowledgeItem*> items_;

  kvr_coverage coverage_{};
  std::vector<std::uint32_t> missing_;
  std::vector<std::uint64_t> text_length_, kv_length_;

  kvr_knowledge knowledge_{};  // Its struct_size is 0 until it is asked for.
  std::vector<kvr_str> texts_;
  std::vector<std::uint64_t> keys_;
  std::vector<std::uint32_t> lengths_;
};

// Whether the request's knowledge may be on a KDN that has yet to report after the router's restart, and on no other.
bool awaits_knowledge(const Registry& registry, const Request& request, Time now);

// Where else to get a request's knowledge, once the KDN `failed` has let it down. The plan has no grant.
KnowledgePlan next_best_kdn(const Registry& registry, const Request& request, KdnHandle failed, Time now);

}  // namespace kvroute
