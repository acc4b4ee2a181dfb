#pragma once

#include <span>
#include <vector>

#include "registry/estimates/usage.hpp"

namespace kvroute {

// A place in a prompt at which another is likely to end or part from it: the end of the system prompt and tools, or of
// a message. Its hash is that which the last block would have if the prompt ended there.
struct Boundary {
  std::uint64_t hash = 0;
  std::uint32_t bytes = 0;
};

// The true token positions of boundaries, from engines' usage. A count of bytes gives a position only to within a
// tenth. Newer boundaries overwrite older ones.
class TokenPositions {
 public:
  struct Facts {
    std::uint32_t tokens = 0;
    // Where a prompt has ended: its reply, which the next turn repeats.
    std::uint32_t reply_tokens = 0;
    Ending ending = Ending::other;
    // Where a preamble ends: a bit for the slot of each worker that has had it, modulo 32.
    bool is_preamble = false;
    bool is_guess = false;  // No hit has ended there yet.
    std::uint32_t workers = 0;
  };
  struct Position : Facts {
    Boundary boundary;
  };

  // It only grows, and to 24 MiB at most.
  void make_room_for(std::size_t workers);
  // Fills `out` with those of a prompt's boundaries that are known.
  void find(std::span<const Boundary> boundaries, std::vector<Position>& out) const;

  void note_prompt(std::uint64_t hash, std::uint32_t tokens, std::uint32_t reply_tokens, Ending ending);
  // `guess` stands until some hit has ended there.
  void note_preamble(std::uint64_t hash, std::uint32_t guess, std::optional<std::uint32_t> hit, std::uint32_t slot);

  static std::uint32_t bit_of(std::uint32_t slot) { return 1U << (slot % 32); }

 private:
  struct Entry {
    std::uint64_t hash = 0;
    Facts facts;
  };

  std::size_t place_of(std::uint64_t hash) const { return hash & (table_.size() - 1); }

  std::vector<Entry> table_ = std::vector<Entry>(1);
};

}  // namespace kvroute
