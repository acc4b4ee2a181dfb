#include "registry/prefix/token_positions.hpp"

#include <algorithm>
#include <bit>

namespace kvroute {

void TokenPositions::make_room_for(std::size_t workers) {
  constexpr std::size_t kPerWorker = 2048, kFewest = 16384, kMost = 1 << 20;
  const std::size_t wanted = std::clamp(std::bit_ceil(kPerWorker * workers), kFewest, kMost);
  const std::size_t old = table_.size();
  if (wanted <= old) return;
  table_.resize(wanted);
  // Copies keep every entry where its hash now points.
  for (std::size_t i = old; i < wanted; ++i) table_[i] = table_[i - old];
}

void TokenPositions::find(std::span<const Boundary> boundaries, std::vector<Position>& out) const {
  out.clear();
  for (const Boundary& boundary : boundaries) __builtin_prefetch(&table_[place_of(boundary.hash)]);
  for (const Boundary& boundary : boundaries) {
    const Entry& entry = table_[place_of(boundary.hash)];
    if (entry.hash != boundary.hash || (!out.empty() && out.back().boundary.bytes == boundary.bytes)) continue;
    // Of two counts that contradict each other, the later is the newer.
    while (!out.empty() && out.back().tokens > entry.facts.tokens) out.pop_back();
    out.push_back({entry.facts, boundary});
  }
}

void TokenPositions::note_prompt(std::uint64_t hash, std::uint32_t tokens, std::uint32_t reply_tokens, Ending ending) {
  table_[place_of(hash)] = {hash, {tokens, reply_tokens, ending}};
}

void TokenPositions::note_preamble(std::uint64_t hash, std::uint32_t guess, std::optional<std::uint32_t> hit,
                                   std::uint32_t slot) {
  Entry& entry = table_[place_of(hash)];
  if (entry.hash != hash) entry = {hash, {.tokens = guess, .is_preamble = true, .is_guess = true}};
  if (!entry.facts.is_preamble) return;
  entry.facts.tokens = hit.value_or(entry.facts.tokens);
  entry.facts.is_guess = entry.facts.is_guess && !hit;
  entry.facts.workers |= bit_of(slot);
}

}  // namespace kvroute
