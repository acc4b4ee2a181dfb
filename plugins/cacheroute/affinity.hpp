#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "kvroute/strategy.h"

namespace cacheroute {

// A request's knowledge, by key. Items that have one key share one cell, which is the first's position.
class Wanted {
 public:
  void load(const kvr_knowledge& knowledge) {
    knowledge_ = &knowledge;
    // So sparse that most keys which are not wanted find a free place at once.
    table_.assign(std::bit_ceil(8 * knowledge.count + 64), KVR_NONE);
    cells_.resize(knowledge.count);
    for (std::uint32_t i = 0; i < knowledge.count; ++i) {
      std::uint32_t& cell = table_[place_of(knowledge.keys[i])];
      cells_[i] = cell = std::min(cell, i);
    }
  }

  const kvr_knowledge& knowledge() const { return *knowledge_; }
  std::uint32_t cell_of_item(std::uint32_t i) const { return cells_[i]; }
  // KVR_NONE if the request has no such item.
  std::uint32_t cell_of_key(std::uint64_t key) const { return table_[place_of(key)]; }

  std::vector<std::uint32_t> scratch;  // For Affinity, by cell.

 private:
  // A key is a hash already.
  std::size_t place_of(std::uint64_t key) const {
    std::size_t place = key & (table_.size() - 1);
    while (table_[place] != KVR_NONE && knowledge_->keys[table_[place]] != key)
      place = (place + 1) & (table_.size() - 1);
    return place;
  }

  const kvr_knowledge* knowledge_ = nullptr;
  std::vector<std::uint32_t> table_, cells_;
};

// How much of each knowledge item one worker has seen lately. The order of the entries decides which of two equal
// ones is trimmed, so it is part of the algorithm. A call costs O(entries + items).
class Affinity {
 public:
  // The sum of affinity times length, in the request's order. An item of no known length weighs 1.
  double score(Wanted& wanted) const {
    const kvr_knowledge& knowledge = wanted.knowledge();
    const std::vector<std::uint32_t>& positions = find(wanted);
    double sum = 0;
    for (std::uint32_t i = 0; i < knowledge.count; ++i) {
      if (const std::uint32_t position = positions[wanted.cell_of_item(i)]; position != KVR_NONE)
        sum += entries_[position].value * std::max(knowledge.lengths[i], 1U);
    }
    return sum;
  }

  void decay(double factor) {
    for (Entry& entry : entries_) entry.value *= factor;
    std::erase_if(entries_, [](const Entry& entry) { return entry.value < kForgotten; });
  }

  // Credits each item, then keeps the `limit` strongest.
  void credit(Wanted& wanted, std::size_t limit) {
    std::vector<std::uint32_t>& positions = find(wanted);
    for (std::uint32_t i = 0; i < wanted.knowledge().count; ++i) {
      std::uint32_t& position = positions[wanted.cell_of_item(i)];
      if (position == KVR_NONE) {
        position = static_cast<std::uint32_t>(entries_.size());
        entries_.push_back({wanted.knowledge().keys[i], 0});
      }
      entries_[position].value += 1.0;
    }
    if (entries_.size() <= limit) return;
    std::stable_sort(entries_.begin(), entries_.end(),
                     [](const Entry& a, const Entry& b) { return a.value > b.value; });
    entries_.resize(limit);
  }

 private:
  static constexpr double kForgotten = 1e-6;

  struct Entry {
    std::uint64_t key;
    double value;
  };

  // For each cell, the position of its entry, or KVR_NONE.
  std::vector<std::uint32_t>& find(Wanted& wanted) const {
    wanted.scratch.assign(wanted.knowledge().count, KVR_NONE);
    for (std::uint32_t position = 0; position < entries_.size() && !wanted.scratch.empty(); ++position) {
      if (const std::uint32_t cell = wanted.cell_of_key(entries_[position].key); cell != KVR_NONE)
        wanted.scratch[cell] = position;
    }
    return wanted.scratch;
  }

  std::vector<Entry> entries_;
};

}  // namespace cacheroute
