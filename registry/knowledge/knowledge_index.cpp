#include "registry/knowledge/knowledge_index.hpp"

#include <utility>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace kvroute {

KnowledgeId::KnowledgeId(std::string_view raw) : text(ascii_lower(trim(raw))) {
  const Hash128 hash = hash128(text);
  key = {hash.low, static_cast<std::uint32_t>(hash.high)};
}

std::size_t KnowledgeIndex::bucket_of(KnowledgeKey key) const {
  std::size_t bucket = home(key);
  while (buckets_[bucket].present && !(buckets_[bucket].key == key)) {
    if (++bucket == buckets_.size()) bucket = 0;
  }
  return bucket;
}

void KnowledgeIndex::reserve(std::size_t count) {
  const std::size_t wanted = count + count / 2 + 8;
  if (wanted <= buckets_.size()) return;
  const std::vector<KnowledgeItem> old = std::exchange(buckets_, std::vector<KnowledgeItem>(wanted));
  for (const KnowledgeItem& item : old) {
    if (item.present) buckets_[bucket_of(item.key)] = item;
  }
}

bool KnowledgeIndex::put(KnowledgeItem item) {
  if (3 * (size_ + 1) > 2 * buckets_.size()) reserve(size_ + size_ / 2 + 1);
  KnowledgeItem& bucket = buckets_[bucket_of(item.key)];
  const bool is_new = !bucket.present;
  bucket = item;
  bucket.present = true;
  size_ += is_new ? 1 : 0;
  return is_new;
}

std::uint16_t KnowledgeIndex::origin_for(std::string_view fingerprint) {
  std::string key = printable(ascii_lower(trim(fingerprint)), 128);
  if (key.empty()) return 0;
  if (origins_.size() >= UINT16_MAX - 1 && !origin_numbers_.contains(key)) key = "one of too many fingerprints";
  const auto [entry, is_new] = origin_numbers_.try_emplace(key, origins_.size() + 1);
  if (is_new) origins_.emplace_back(key);
  return entry->second;
}

const KnowledgeItem* KnowledgeIndex::find(KnowledgeKey key) const {
  if (buckets_.empty()) return nullptr;
  const KnowledgeItem& bucket = buckets_[bucket_of(key)];
  return bucket.present ? &bucket : nullptr;
}

}  // namespace kvroute
