#pragma once

#include <cstdint>
#include <optional>

namespace kvroute {

// Whether evictions are seen to hurt: whether conversations that come back have to be computed again. The size of a
// cache alone proves nothing, since it may be a guess, and an engine may keep far more in host memory.
class EvictionHarm {
 public:
  struct Request {
    std::uint32_t tokens = 0;
    std::uint32_t earlier_tokens = 0;   // Of the turn that it continues; 0 if there is none.
    std::uint32_t expected_tokens = 0;  // That we took for cached.
    // The evidence, from the best on.
    std::optional<std::uint32_t> cached_tokens;  // By its usage, or the engine's events.
    std::optional<double> engines_miss_share;    // Of all the prompt tokens that the engine has lately had.
    std::optional<bool> took_as_expected;        // Its first token, for that much to compute.
  };

  void note(const Request& request);
  // It does not flicker near its threshold.
  bool is_seen() const { return is_seen_; }

 private:
  // Sums in which older requests fade: all tokens, those that no cache could have had, those that were computed again,
  // and those that were taken for evicted and were not.
  double tokens_ = 0, new_ = 0, lost_ = 0, spared_ = 0;
  bool is_seen_ = false;
};

}  // namespace kvroute
