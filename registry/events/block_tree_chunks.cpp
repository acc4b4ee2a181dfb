// The part of BlockTree that follows a tier whose chunks are wider than the GPU's blocks.
#include <algorithm>
#include <numeric>

#include "registry/events/block_tree.hpp"

namespace kvroute {

// An offloading tier may name no parent and no size, and one hash may stand for several blocks that end with it.
bool BlockTree::is_chunk(const KvEvent& event) const {
  return event.kind == KvEvent::Kind::stored && event.tier != Tier::gpu &&
         (event.block_tokens != block_tokens_ || block_tokens_ == 0);
}

// Chunks end at multiples of their width, from the start of the prompt.
void BlockTree::measure_chunks(const KvBatch& batch, std::size_t from) {
  std::optional<Place> earlier;
  for (const KvEvent& event : std::span(batch.events).subspan(from)) {
    if (!is_chunk(event) || event.block_tokens != 0 || event.group != group_) continue;
    std::uint32_t& width = width_.at(index_of(event.tier));
    for (const std::uint64_t hash : batch.hashes_of(event)) {
      const auto known = places_.find(hash);
      if (known == places_.end()) continue;
      const Place place = known->second;
      if (earlier && earlier->run == place.run)
        width = std::gcd(width, std::max(place.index, earlier->index) - std::min(place.index, earlier->index));
      const tree_change::BlockRun& run = runs_[place.run].summary;
      if (run.parent.generation == 0 && !run.is_orphan) width = std::gcd(width, place.index + 1);
      earlier = place;
    }
  }
}

std::uint32_t BlockTree::width_of(const KvEvent& event) const {
  const std::uint32_t width =
      event.block_tokens != 0 ? event.block_tokens / block_tokens_ : width_.at(index_of(event.tier));
  return std::clamp(width, 1U, kMaxWidth);
}

void BlockTree::store_chunks(const KvEvent& event, std::span<const std::uint64_t> hashes) {
  for (const std::uint64_t hash : hashes) {
    const auto known = places_.find(hash);
    if (known == places_.end()) continue;
    const Place end = known->second;
    std::uint8_t& width = runs_[end.run].blocks[end.index].chunk.at(index_of(event.tier) - 1);
    if (width != 0) continue;
    width = static_cast<std::uint8_t>(width_of(event));
    for_last(width, end, [&](Place each) {
      count_copy(each, event.tier);
      report(each.run);
    });
  }
}

}  // namespace kvroute
