// What routers send each other: frames of a length, a type and fields, all little-endian. A reader skips frames of a
// type that it does not know, and fields after those that it knows, so later versions can add both.
#pragma once

#include "engine/routing/peer_event.hpp"
#include "engine/tenancy/token_budgets.hpp"
#include "engine/tenancy/usage_book.hpp"

namespace kvroute {

inline constexpr std::string_view kFeedRoute = "/v1/cluster/feed";

// Rises only with a change that older readers cannot skip. A hello that states no version is of version 1.
inline constexpr std::uint32_t kFeedVersion = 1;

// Some frames of a feed.
struct Batch {
  struct Hello {
    std::string router;
    std::uint32_t block_bytes = 0;
    std::uint32_t version = kFeedVersion;
  };
  struct Prefixes {
    std::string worker;
    std::vector<Stretch> newest_first;
  };

  std::optional<Hello> hello;
  std::vector<PeerEvent> events;
  std::vector<Prefixes> prefixes;
  std::vector<TokenBudgets::Charge> charges;
  std::vector<UsageBook::Share> usage;
  bool caught_up = false;  // The sender has published all that came before. Also its sign of life.

  // Times travel as ages, since clocks differ.
  std::string encode(Time now) const;
  // Takes the whole frames off the front of `bytes`. False if one is malformed, or over 64 MiB.
  bool decode(std::string& bytes, Time now);
};

}  // namespace kvroute
