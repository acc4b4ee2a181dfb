#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "registry/nodes/nodes.hpp"

namespace kvroute {

// Knowledge texts, bounded by their bytes; the least recently used go first. Thread-safe.
class TextCache {
 public:
  using Text = std::shared_ptr<const std::string>;
  struct Hit {
    Text text;  // Null on a miss.
    Time stored_at;
  };

  explicit TextCache(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  // An item whose record in the index has changed is another item.
  Hit find(KdnHandle kdn, const KnowledgeItem& item);
  void put(KdnHandle kdn, const KnowledgeItem& item, Text text, Time now);

 private:
  struct Key {
    KdnHandle kdn;
    KnowledgeKey id;
    std::uint32_t stamp;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const { return key.id.low + key.kdn.slot; }
  };
  using Order = std::list<std::pair<Key, Hit>>;

  void erase(Order::iterator entry);

  std::mutex mutex_;
  std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  Order order_;  // Most recently used first.
  std::unordered_map<Key, Order::iterator, KeyHash> entries_;
};

}  // namespace kvroute
