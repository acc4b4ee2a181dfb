#include "registry/knowledge/knowledge_index.hpp"

#include <utility>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace kvroute {

KnowledgeId::KnowledgeId(std::string_view raw) : text(ascii_lower(trim(raw))) {
  const Hash128 hash = hash128(text);
  key = {hash.low, static_cast<std::uint32_t>(hash.high)};
}

std::size_t KnowledgeIndex::slot_of(KnowledgeKey key) const {
  std::size_t slot = home(key);
  while (slots_[slot].present && !(slots_[slot].key == key)) {
    if (++slot == slots_.size()) slot = 0;
  }
  return slot;
}

void KnowledgeIndex::reserve(std::size_t count) {
  const std::size_t wanted = count + count / 2 + 8;
  if (wanted <= slots_.size()) return;
  const std::vector<KnowledgeItem> old = std::exchange(slots_, std::vector<KnowledgeItem>(wanted));
  for (const KnowledgeItem& item : old) {
    if (item.present) slots_[slot_of(item.key)] = item;
  }
}

bool KnowledgeIndex::put(KnowledgeItem item) {
  if (3 * (size_ + 1) > 2 * slots_.size()) reserve(size_ + size_ / 2 + 1);
  KnowledgeItem& slot = slots_[slot_of(item.key)];
  const bool is_new = !slot.present;
  slot = item;
  slot.present = true;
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
  if (slots_.empty()) return nullptr;
  const KnowledgeItem& slot = slots_[slot_of(key)];
  return slot.present ? &slot : nullptr;
}

}  // namespace kvroute
