#pragma once

#include <map>
#include <optional>
#include <shared_mutex>

#include "engine/knowledge/vector_index.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxVectorSize = 16384;

// The union of all KDNs' vectors. A vector that several hold is kept once. Those that differ, in size or in value, are
// kept apart, so a wrong one spoils no other. One thread may change it while any number search.
class VectorStore {
 public:
  struct Hit {
    std::string id;
    float score;
  };
  struct Size {
    std::size_t dimension = 0;  // The commonest.
    std::size_t vectors = 0;    // Of that dimension.
  };

  explicit VectorStore(SearchSettings settings = {}) : settings_(settings) {}

  void put(KdnHandle holder, const KnowledgeId& id, std::span<const float> vector);
  void erase(KdnHandle holder, KnowledgeKey key);

  // The best `count` that a KDN of `live` holds, best first. Nothing if no vector has the query's size.
  std::optional<std::vector<Hit>> search(std::span<const float> query, std::size_t count,
                                         std::span<const KdnHandle> live) const;
  Size size() const;

 private:
  struct Entry {
    std::string id;
    std::uint64_t digest = 0;  // Of its vector.
    std::vector<KdnHandle> holders;
  };
  struct Space {
    Space(std::size_t dimension, SearchSettings settings) : index(dimension, settings) {}

    VectorIndex index;
    std::vector<Entry> entries;  // By label.
    std::vector<std::uint32_t> free_labels;
    std::unordered_multimap<KnowledgeKey, std::uint32_t, KnowledgeKey::Hash> labels;
  };

  void erase_except(KdnHandle holder, KnowledgeKey key, std::optional<std::uint64_t> kept_digest);

  SearchSettings settings_;
  mutable std::shared_mutex mutex_;
  std::map<std::size_t, Space> spaces_;
};

}  // namespace kvroute
