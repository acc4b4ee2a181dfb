#include "engine/knowledge/vector_store.hpp"

#include <mutex>

namespace kvroute {

void VectorStore::put(KdnHandle holder, const KnowledgeId& id, std::span<const float> vector) {
  const std::uint64_t digest = hash64({reinterpret_cast<const char*>(vector.data()), vector.size_bytes()});
  std::unique_lock lock(mutex_);
  erase_except(holder, id.key, digest);
  Space& space = spaces_.try_emplace(vector.size(), vector.size(), settings_).first->second;
  const auto [first, last] = space.labels.equal_range(id.key);
  if (const auto same =
          std::find_if(first, last, [&](const auto& each) { return space.entries[each.second].digest == digest; });
      same != last) {
    std::vector<KdnHandle>& holders = space.entries[same->second].holders;
    if (std::ranges::find(holders, holder) == holders.end()) holders.push_back(holder);
    return;
  }
  if (space.free_labels.empty()) {
    space.free_labels.push_back(static_cast<std::uint32_t>(space.entries.size()));
    space.entries.emplace_back();
  }
  const std::uint32_t label = space.free_labels.back();
  space.free_labels.pop_back();
  space.labels.emplace(id.key, label);
  space.entries[label] = {id.text, digest, {holder}};
  space.index.put(label, vector);
  lock.unlock();

  // No other thread changes anything, so this one may read without the lock.
  if (std::shared_ptr<VectorIndex::Graph> graph = space.index.build_graph_if_due()) {
    lock.lock();
    space.index.adopt(std::move(graph));
  }
}

void VectorStore::erase(KdnHandle holder, KnowledgeKey key) {
  const std::unique_lock lock(mutex_);
  erase_except(holder, key, std::nullopt);
}

void VectorStore::erase_except(KdnHandle holder, KnowledgeKey key, std::optional<std::uint64_t> kept_digest) {
  for (auto& [dimension, space] : spaces_) {
    for (auto [label, last] = space.labels.equal_range(key); label != last; ++label) {
      Entry& entry = space.entries[label->second];
      if (entry.digest == kept_digest || std::erase(entry.holders, holder) == 0 || !entry.holders.empty()) continue;
      space.index.erase(label->second);
      space.free_labels.push_back(label->second);
      space.labels.erase(label);
      break;
    }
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
      if (hits.size() < count && std::ranges::find(hits, entry.id, &Hit::id) == hits.end() &&
          std::ranges::find_first_of(entry.holders, live) != entry.holders.end())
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
