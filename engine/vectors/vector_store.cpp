#include "engine/vectors/vector_store.hpp"

#include <mutex>

namespace kvroute {

void VectorStore::put(KdnHandle holder, const KnowledgeId& id, std::span<const float> vector) {
  const std::uint64_t digest = hash64({reinterpret_cast<const char*>(vector.data()), vector.size_bytes()});
  std::unique_lock lock(mutex_);
  erase_except(holder, id.key, vector.size());
  Space& space = spaces_.try_emplace(vector.size(), vector.size(), settings_).first->second;
  const auto [label, is_new] = space.labels.try_emplace(id.key, space.entries.size());
  if (is_new && space.free_labels.empty()) {
    space.entries.emplace_back();
  } else if (is_new) {
    label->second = space.free_labels.back();
    space.free_labels.pop_back();
  }
  Entry& entry = space.entries[label->second];
  if (is_new || entry.digest != digest) space.index.put(label->second, vector);
  entry.id = id.text;
  entry.digest = digest;
  if (std::ranges::find(entry.holders, holder) == entry.holders.end()) entry.holders.push_back(holder);
  lock.unlock();

  // No other thread changes anything, so this one may read without the lock.
  if (std::shared_ptr<VectorIndex::Graph> graph = space.index.build_graph_if_due()) {
    lock.lock();
    space.index.adopt(std::move(graph));
  }
}

void VectorStore::erase(KdnHandle holder, KnowledgeKey key) {
  const std::unique_lock lock(mutex_);
  erase_except(holder, key, 0);
}

void VectorStore::erase_except(KdnHandle holder, KnowledgeKey key, std::size_t kept_dimension) {
  for (auto& [dimension, space] : spaces_) {
    const auto label = dimension == kept_dimension ? space.labels.end() : space.labels.find(key);
    if (label == space.labels.end()) continue;
    std::vector<KdnHandle>& holders = space.entries[label->second].holders;
    std::erase(holders, holder);
    if (!holders.empty()) continue;
    space.index.erase(label->second);
    space.free_labels.push_back(label->second);
    space.labels.erase(label);
  }
  std::erase_if(spaces_, [](const auto& each) { return each.second.labels.empty(); });
}

std::optional<std::vector<VectorStore::Hit>> VectorStore::search(std::span<const float> query, std::size_t count,
                                                                 std::span<const KdnHandle> live) const {
  const std::shared_lock lock(mutex_);
  const auto found = spaces_.find(query.size());
  if (found == spaces_.end()) return std::nullopt;
  const Space& space = found->second;
  // An expired KDN's vectors stay, for the day that it comes back, so look further if they crowd the others out.
  for (std::size_t asked = count;; asked *= 16) {
    std::vector<Hit> hits;
    for (const auto [score, label] : space.index.search(query, asked)) {
      const Entry& entry = space.entries[label];
      if (hits.size() < count && std::ranges::find_first_of(entry.holders, live) != entry.holders.end())
        hits.push_back({entry.id, score});
    }
    if (hits.size() == count || asked >= space.labels.size()) return hits;
  }
}

VectorStore::Size VectorStore::size() const {
  const std::shared_lock lock(mutex_);
  Size size;
  for (const auto& [dimension, space] : spaces_) {
    if (space.labels.size() > size.vectors) size = {dimension, space.labels.size()};
  }
  return size;
}

}  // namespace kvroute
