// What is counted of a tenant's requests.
#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>

namespace kvroute {

struct Consumption {
  std::uint64_t requests = 0;
  std::uint64_t estimated_requests = 0;  // Those whose tokens their worker has not counted.
  std::uint64_t prompt_tokens = 0;       // The cached ones included.
  std::uint64_t cached_tokens = 0;
  std::uint64_t completion_tokens = 0;
  std::uint64_t audio_seconds = 0;
};

// Counts that only grow. Their positions are in the feed between routers, and their names in the usage file.
struct Tally {
  enum Count : std::uint8_t {
    requests,
    estimated_requests,
    prompt_tokens,
    cached_tokens,
    completion_tokens,
    audio_seconds,
    unreported_prompt_tokens,  // Of the requests whose worker has stated no cache hits.
    predicted_cached_tokens,   // The hits that were predicted for those, as far as cached_tokens lacks them.
    charged_tokens,            // Against the limits.
    // The causes of a 429.
    tokens_per_minute,
    tokens_per_day,
    max_inflight,
    stage,
    fleet_full,
  };
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"requests", "estimated_requests", "prompt_tokens", "cached_tokens", "completion_tokens", "audio_seconds",
       "unreported_prompt_tokens", "predicted_cached_tokens", "charged_tokens", "tokens_per_minute", "tokens_per_day",
       "max_inflight", "stage", "fleet_full"});
  static constexpr std::size_t kFirstCause = tokens_per_minute;

  static Tally of(const Consumption& used) {
    return {{used.requests, used.estimated_requests, used.prompt_tokens, used.cached_tokens, used.completion_tokens,
             used.audio_seconds}};
  }

  std::uint64_t& operator[](Count count) { return counts.at(count); }
  std::uint64_t operator[](Count count) const { return counts.at(count); }
  std::uint64_t refused() const {
    return std::accumulate(counts.begin() + kFirstCause, counts.end(), std::uint64_t{0});
  }
  Tally& operator+=(const Tally& other) {
    for (std::size_t i = 0; i < counts.size(); ++i) counts.at(i) += other.counts.at(i);
    return *this;
  }
  bool operator==(const Tally&) const = default;

  std::array<std::uint64_t, kNames.size()> counts{};
};

// A name that only a client has sent is counted by this much of it.
inline constexpr std::size_t kMaxUsedNameBytes = 256;
// Stands for the names that there is no room for.
inline constexpr std::string_view kOtherName = "(other)";

// It is listed if it is from the config or from a worker, and so is not just what a client has sent.
struct UsedName {
  std::string_view text;
  bool is_listed = false;

  UsedName if_listed() const { return is_listed ? *this : UsedName{kOtherName, true}; }
};

}  // namespace kvroute
