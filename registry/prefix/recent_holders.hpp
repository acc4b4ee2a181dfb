#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

namespace kvroute {

// The last few workers that each block was sent to, so that a prompt's likely holders are found without asking every
// worker. It keeps about one block in 256 tokens, and newer ones overwrite older ones: its answers are leads to check.
class RecentHolders {
 public:
  // Until this is called it keeps nothing. It only grows, to 128 MiB at most, and in no time.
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
  Entry& entry_of(std::uint64_t hash, std::size_t size) { return table_.get()[(hash >> 2U) & (size - 1)]; }

  // It has room for the largest size from the start, since the system gives it no page until that is touched.
  std::unique_ptr<Entry, decltype(&std::free)> table_{nullptr, std::free};
  std::size_t size_ = 0, size_before_ = 0;  // What was noted before it last grew is still where it was put.
  std::vector<std::uint64_t> sampled_;      // Scratch.
};

}  // namespace kvroute
