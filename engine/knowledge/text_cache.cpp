#include "engine/knowledge/text_cache.hpp"

namespace kvroute {
namespace {

// With the list node, the map node and the string's own block.
std::size_t cost(const TextCache::Text& text) { return text->size() + 256; }

}  // namespace

TextCache::Hit TextCache::find(KdnHandle kdn, const KnowledgeItem& item) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find({kdn, item.key, item.stamp});
  if (found == entries_.end()) return {};
  order_.splice(order_.begin(), order_, found->second);
  return found->second->second;
}

void TextCache::put(KdnHandle kdn, const KnowledgeItem& item, Text text, Time now) {
  const Key key{kdn, item.key, item.stamp};
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) erase(found->second);
  if (cost(text) > max_bytes_) return;
  bytes_ += cost(text);
  order_.emplace_front(key, Hit{std::move(text), now});
  entries_.emplace(key, order_.begin());
  while (bytes_ > max_bytes_) erase(std::prev(order_.end()));
}

void TextCache::erase(Order::iterator entry) {
  bytes_ -= cost(entry->second.text);
  entries_.erase(entry->first);
  order_.erase(entry);
}

}  // namespace kvroute
