#include "registry/prefix/recent_holders.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

namespace kvroute {
namespace {

constexpr std::uint64_t kTokensPerEntry = 256;
constexpr std::uint64_t kMaxEntries = 1 << 24;

std::uint16_t tag_of(std::uint64_t hash) { return static_cast<std::uint16_t>(hash >> 48U); }

}  // namespace

void RecentHolders::make_room_for(std::uint64_t tokens) {
  const std::size_t wanted = std::bit_ceil(std::min(2 * tokens / kTokensPerEntry, kMaxEntries));
  if (wanted <= size_) return;
  if (!table_) table_.reset(static_cast<Entry*>(std::calloc(kMaxEntries, sizeof(Entry))));
  if (!table_) throw std::bad_alloc();
  size_before_ = size_ != 0 ? size_ : wanted;
  size_ = wanted;
}

// The table is far larger than the processor's caches, so all entries are asked for before any is read.
std::span<const std::uint64_t> RecentHolders::sample(std::span<const std::uint64_t> blocks,
                                                     std::uint32_t block_tokens) {
  if (!table_) return {};
  const std::uint64_t skipped = block_tokens < kTokensPerEntry ? 3 : 0;
  if (sampled_.size() < blocks.size()) sampled_.resize(blocks.size());
  std::size_t count = 0;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    // A short prefix may have no block that is kept by chance, so blocks 1, 2, 4 and 8 always are.
    const std::uint64_t by_place = i < 8 && std::has_single_bit(i + 1) ? 1 : 0;
    sampled_[count] = blocks[i];
    count += by_place | ((blocks[i] & skipped) == 0 ? 1U : 0U);
  }
  for (std::size_t i = 0; i < count; ++i) __builtin_prefetch(&entry_of(sampled_[i], size_));
  return {sampled_.data(), count};
}

void RecentHolders::note(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens, std::uint32_t slot) {
  const auto newest = static_cast<std::uint16_t>(slot + 1);
  for (const std::uint64_t hash : sample(blocks, block_tokens)) {
    Entry& entry = entry_of(hash, size_);
    if (entry.tag != tag_of(hash)) entry = {tag_of(hash)};
    const auto [first, second, third] = entry.slots;
    if (first != newest) entry.slots = {newest, first, second == newest ? third : second};
  }
}

void RecentHolders::find(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens, std::size_t limit,
                         std::vector<std::uint32_t>& slots) {
  const std::span sampled = sample(blocks, block_tokens);
  limit += slots.size();
  for (const std::uint64_t hash : std::views::reverse(sampled)) {
    const Entry& entry = entry_of(hash, entry_of(hash, size_).tag == tag_of(hash) ? size_ : size_before_);
    if (entry.tag != tag_of(hash)) continue;
    for (const std::uint32_t stored : entry.slots) {
      if (slots.size() == limit) return;
      if (stored != 0 && std::ranges::find(slots, stored - 1) == slots.end()) slots.push_back(stored - 1);
    }
  }
}

}  // namespace kvroute
