#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/time.hpp"
#include "registry/estimates/usage.hpp"

namespace kvroute {

// Learns when conversations come back, from a model's latest replies. A request continues an earlier one if its prompt
// has that one's last whole block, so no session header is needed. Conversations that have not come back yet count for
// as long as they have been away, as in a life table. Replies count by their tokens, since it is tokens that fill a
// cache.
class Returns {
 public:
  // Returns the tokens of the remembered prompt that this one continues, or 0. Only its first arrival counts.
  std::uint32_t note_arrival(std::span<const std::uint64_t> blocks, Time arrived);
  // `workers` sizes the memory, so that it reaches about as far back in a fleet of any size.
  void note_end(std::uint64_t last_block, std::uint32_t tokens, Ending ending, std::size_t workers, Time now);

  // That one which has been away for `idle_s` is back within `within_s` more. With no ending, for all together.
  double chance(std::optional<Ending> ending, double idle_s, double within_s) const;
  // Whether nearly all that is cached is wanted again, as with coding agents. It does not flicker near its threshold.
  bool are_conversations_long() const { return are_long_; }
  // The tokens of the conversations that are away, each counted by the chance that it comes back.
  double expected_tokens(Time now) const;

 private:
  // Pauses from a millisecond to over three hours, each bin √2 times as long as the one before.
  static constexpr std::size_t kBins = 48;
  static constexpr std::size_t kAnyEnding = 2;

  struct Reply {
    std::uint64_t last_block = 0;
    Time ended;
    std::uint32_t tokens = 0;
    Ending ending = Ending::other;
    std::optional<std::uint8_t> came_back_in;  // A bin.
  };

  static double position_of(double seconds);
  double still_away(std::size_t kind, double seconds) const;
  void resize(std::size_t replies);
  void refit(Time now);

  std::vector<Reply> replies_;        // A ring.
  std::vector<std::uint32_t> table_;  // Places in it, plus one, by last block. A newer one takes an older one's slot.
  std::size_t next_ = 0, capacity_ = 0, since_fit_ = 0;
  Time next_fit_ = Time::min();
  bool are_long_ = false;
  // For each ending, and for any: the share that are still away at the start of each bin. Empty before the first fit.
  std::vector<std::array<double, kBins + 1>> away_;
};

}  // namespace kvroute
