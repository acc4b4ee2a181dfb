#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace kvroute {

// The last few workers that each block was sent to, so that a prompt's likely holders are found without asking every
// worker. It keeps about one block in 256 tokens, and newer ones overwrite older ones: its answers are leads to check.
class RecentHolders {
 public:
  // Until this is called it keeps nothing. It only grows, and to 128 MiB at most.
  void make_room_for(std::uint64_t tokens);
  void note(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens, std::uint32_t slot);
  // Appends up to `limit` distinct slots, those with the longest prefixes first.
  void find(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens, std::size_t limit,
            std::vector<std::uint32_t>& slots);

 private:
  struct Entry {
    std::uint16_t tag = 0;
    std::array<std::uint16_t, 3> slots{};  // Each plus one, newest first.
  };

  std::span<const std::uint64_t> sample(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens);
  Entry& entry_of(std::uint64_t hash) { return table_[(hash >> 2U) & (table_.size() - 1)]; }

  std::vector<Entry> table_;
  std::vector<std::uint64_t> sampled_;  // Scratch.
};

}  // namespace kvroute
