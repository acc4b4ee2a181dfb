#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kvroute/strategy.h"

namespace cacheroute {

// How much of each knowledge item one worker has seen lately. The order of the entries decides which of two equal
// ones is trimmed, so it is part of the algorithm.
class Affinity {
 public:
  // The sum of affinity times length, in the request's order. An item of no known length weighs 1.
  double score(const kvr_knowledge& knowledge) const {
    double sum = 0;
    for (std::uint32_t i = 0; i < knowledge.count; ++i) {
      const auto entry = std::ranges::find(entries_, knowledge.keys[i], &Entry::key);
      if (entry != entries_.end()) sum += entry->value * std::max(knowledge.lengths[i], 1U);
    }
    return sum;
  }

  void decay(double factor) {
    for (Entry& entry : entries_) entry.value *= factor;
    std::erase_if(entries_, [](const Entry& entry) { return entry.value < kForgotten; });
  }

  // Credits each item, then keeps the `limit` strongest.
  void credit(const kvr_knowledge& knowledge, std::size_t limit) {
    for (std::uint32_t i = 0; i < knowledge.count; ++i) {
      const auto entry = std::ranges::find(entries_, knowledge.keys[i], &Entry::key);
      if (entry == entries_.end()) {
        entries_.push_back({knowledge.keys[i], 1.0});
      } else {
        entry->value += 1.0;
      }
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
  std::vector<Entry> entries_;
};

}  // namespace cacheroute
