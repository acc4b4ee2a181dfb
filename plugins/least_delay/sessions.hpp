#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "kvroute/conversation.h"
#include "kvroute/strategy.hpp"

namespace least_delay {

// Tells the first request of a conversation from a later one, and learns how much a conversation grows. All its later
// turns will follow the first to its worker, so that is the moment to look for room.
//
// A later turn's cached prefix ends where its last turn ended, which is a new place each time. A first turn has no
// cached prefix, or one that ends where others have ended before: behind a system prompt. A prompt that is sent again
// whole, as by a retry, is neither.
class Sessions {
 public:
  bool is_first_turn(const kvr::Context& context) const {
    return !is_repeat(context) && is_shared(end_of_prefix(context)) && !is_rewound(context);
  }
  // The tokens that the later turns of a conversation will probably add.
  double growth() const {
    if (started_ == 0) return 0;
    return (grown_tokens_ + assumed_ * kAssumedGrowth * first_tokens_ / started_) / (started_ + assumed_);
  }
  // How many of the latest requests had the same cached prefix. Those that came one after another need no second copy
  // of it, so each that is still in flight vouches for only a few.
  double sharers(const kvr::Context& context) const {
    constexpr std::uint32_t kForEachInFlight = 6;
    const kvr_prefix& prefix = context.prefix();
    const std::uint32_t longest = longest_prefix(context);
    std::uint32_t in_flight = 0;
    for (std::uint32_t i = 0; i < context.worker_count(); ++i)
      in_flight += prefix.cached_tokens[i] == longest ? prefix.sharers[i] : 0;
    if (longest == 0 || in_flight == 0) return 0;
    return std::min<double>(kForEachInFlight * in_flight,
                            static_cast<double>(std::ranges::count(latest_ends_, end_of_prefix(context))));
  }
  // The conversations that have lately begun there.
  double started_on(const kvr_worker& worker) const { return started_on_[worker]; }

  void placed(const kvr::Context& context, const kvr_worker& worker) {
    constexpr double kKept = 0.98;
    latest_ends_.at(placed_++ % latest_ends_.size()) = end_of_prefix(context);
    if (is_repeat(context)) return;
    prompts_[whole_of(context) % prompts_.size()] = whole_of(context);
    const std::uint32_t tokens = context.request().prompt_tokens;
    if (const std::uint64_t end = end_of_prefix(context); !is_shared(end) || is_rewound(context)) {
      grown_tokens_ += tokens - longest_prefix(context);
      ends_[end % ends_.size()] = end;
      return;
    }
    for (const kvr_worker* each : context.workers()) started_on_[*each] *= kKept;
    started_on_[worker] += 1;
    started_ = kKept * started_ + 1;
    first_tokens_ = kKept * first_tokens_ + tokens;
    grown_tokens_ *= kKept;
    assumed_ = assumed_ < 0.01 ? 0 : kKept * assumed_;
  }

  void joined(std::uint32_t kind, const kvr_node& node) { started_on_.joined(kind, node); }

 private:
  // Until traffic has shown otherwise, a conversation is taken to grow by this many times its first prompt.
  static constexpr double kAssumedGrowth = 3;

  static std::uint32_t longest_prefix(const kvr::Context& context) {
    const std::uint32_t* cached = context.prefix().cached_tokens;
    return *std::max_element(cached, cached + context.worker_count());
  }

  // The hash of its last block, or 0 if nothing is cached.
  static std::uint64_t end_of_prefix(const kvr::Context& context) {
    const kvr_blocks& blocks = context.blocks();
    const std::uint32_t count = std::min(longest_prefix(context) / blocks.block_tokens, blocks.count);
    return count == 0 ? 0 : blocks.hashes[count - 1];
  }

  static std::uint64_t whole_of(const kvr::Context& context) {
    const kvr_blocks& blocks = context.blocks();
    return blocks.count == 0 ? 0 : blocks.hashes[blocks.count - 1];
  }

  bool is_repeat(const kvr::Context& context) const {
    const std::uint64_t whole = whole_of(context);
    return whole != 0 && prompts_[whole % prompts_.size()] == whole;
  }

  // A conversation that goes back, or tries again after a refusal, also starts from where another prompt has.
  static bool is_rewound(const kvr::Context& context) {
    return context.extension<kvr_conversation>(KVR_EXT_CONVERSATION)->has_reply(context.handle()) != 0 &&
           longest_prefix(context) > context.request().prompt_tokens / 2;
  }

  bool is_shared(std::uint64_t end) const { return end == 0 || ends_[end % ends_.size()] == end; }

  std::vector<std::uint64_t> ends_ = std::vector<std::uint64_t>(4096);  // A newer one takes an older one's place.
  std::vector<std::uint64_t> prompts_ = ends_;                          // Likewise, the last blocks of whole prompts.
  std::array<std::uint64_t, 32> latest_ends_{};
  std::size_t placed_ = 0;
  // Sums in which older conversations fade.
  kvr::PerWorker<double> started_on_;
  double started_ = 0;
  double first_tokens_ = 0;
  double grown_tokens_ = 0;
  double assumed_ = 1.5;  // The assumption counts as this many conversations.
};

}  // namespace least_delay
