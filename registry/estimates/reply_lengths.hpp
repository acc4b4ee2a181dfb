#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_map>

#include "base/hash.hpp"
#include "registry/estimates/usage.hpp"

namespace kvroute {

// How many tokens the replies of one model have lately had. A tenant's own are blended with those of its API, and those
// with all, so that a few replies are not taken for a habit.
class ReplyLengths {
 public:
  struct Sender {
    Sender() = default;
    Sender(std::string_view tenant, Api its_api)
        : key(hash64(tenant, static_cast<std::uint64_t>(its_api))), api(its_api) {}

    std::uint64_t key = 0;
    Api api = Api::other;
  };

  // A reply that was allowed only a few tokens, such as a warm-up or a label, says nothing of the others.
  void note(Sender sender, double tokens, std::uint32_t max_tokens = 0) {
    if (max_tokens != 0 && max_tokens <= kFewTokens) return;
    tokens = std::min(tokens, kLongest);
    if (by_sender_.size() == kMostSenders && !by_sender_.contains(sender.key)) by_sender_.clear();
    for (Mean* mean : {&all_, &by_api_.at(static_cast<std::size_t>(sender.api)), &by_sender_[sender.key]}) {
      mean->count = kKept * mean->count + 1;
      mean->sum = kKept * mean->sum + tokens;
    }
  }
  double usual() const { return all_.blended(kAssumed); }
  double of(Sender sender) const {
    const double of_api = by_api_.at(static_cast<std::size_t>(sender.api)).blended(usual());
    const auto own = by_sender_.find(sender.key);
    return own == by_sender_.end() ? of_api : own->second.blended(of_api);
  }

 private:
  struct Mean {
    double count = 0, sum = 0;
    // The guess fades faster than the count grows, since it may be a hundred times too long.
    double blended(double guess) const {
      const double weight = 4 / (1 + count * count * count);
      return (sum + weight * guess) / (count + weight);
    }
  };

  static constexpr double kAssumed = 256, kLongest = 200'000, kKept = 0.99;
  static constexpr std::uint32_t kFewTokens = 8;
  static constexpr std::size_t kMostSenders = 16'384;

  Mean all_;
  std::array<Mean, kApiCount> by_api_{};
  std::unordered_map<std::uint64_t, Mean> by_sender_;
};

}  // namespace kvroute
