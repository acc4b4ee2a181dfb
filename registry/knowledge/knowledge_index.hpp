#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "registry/nodes/kv_identity.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxKnowledgeIdBytes = 512;

// 96 bits of an id's hash. The index holds these in place of ids, so a look-up touches one cache line; two of a
// billion ids collide with a chance of about 1e-11.
struct [[gnu::packed, gnu::aligned(4)]] KnowledgeKey {
  std::uint64_t low = 0;
  std::uint32_t high = 0;
  bool operator==(const KnowledgeKey& other) const { return low == other.low && high == other.high; }

  struct Hash {
    std::size_t operator()(const KnowledgeKey& key) const { return key.low; }
  };
};

// An id, trimmed and lower-cased, with its key.
struct KnowledgeId {
  explicit KnowledgeId(std::string_view raw);

  std::string text;
  KnowledgeKey key;
};

struct KnowledgeItem {
  KnowledgeKey key;
  std::uint32_t length = 0;  // Code points.
  std::uint32_t stamp = 0;   // Changes when the KDN's record of the item does.
  std::uint16_t origin = 0;  // From KnowledgeIndex::origin_for; 0 if its KV was made under the KDN's capabilities.
  bool kv_ready = false;
  bool present = false;  // False in an empty bucket.
};

// What one KDN has. Built by one thread, then published whole and never changed.
class KnowledgeIndex {
 public:
  // Adds or replaces an item, and returns whether it was new.
  bool put(KnowledgeItem item);
  // Makes room for `count` items.
  void reserve(std::size_t count);

  // Numbers an item's own fingerprint. Past 65,534 different ones, the rest share one that matches no worker.
  std::uint16_t origin_for(std::string_view fingerprint);
  bool has_origins() const { return !origins_.empty(); }
  const KvIdentity& origin(std::uint16_t number) const { return origins_[number - 1]; }

  const KnowledgeItem* find(KnowledgeKey key) const;
  // Starts loading the memory that find(key) will read, so that several look-ups wait for memory together.
  void prefetch(KnowledgeKey key) const {
    if (!buckets_.empty()) __builtin_prefetch(&buckets_[home(key)]);
  }

  std::size_t size() const { return size_; }

  template <class Visit>
  void for_each(Visit visit) const {
    for (const KnowledgeItem& item : buckets_) {
      if (item.present) visit(item);
    }
  }

 private:
  std::size_t home(KnowledgeKey key) const { return ((key.low >> 32U) * buckets_.size()) >> 32U; }
  std::size_t bucket_of(KnowledgeKey key) const;

  std::vector<KnowledgeItem> buckets_;  // Linear probing, at most two thirds full.
  std::size_t size_ = 0;
  std::vector<KvIdentity> origins_;
  std::unordered_map<std::string, std::uint16_t> origin_numbers_;
};

}  // namespace kvroute
