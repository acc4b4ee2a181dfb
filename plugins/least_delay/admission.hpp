#pragma once

#include <algorithm>
#include <cmath>

#include "kvroute/evidence.h"
#include "kvroute/strategy.hpp"

namespace least_delay {

// Keeps conversations from evicting each other when they outgrow the caches. Otherwise each miss evicts a conversation
// that is about to return, and soon nothing hits.
//
// The *risk* of a placement is the chance that what it evicts is wanted again soon, which the host learns from pauses.
// A cold request waits until some worker has spare time that is worth the risk. Times count only as ratios to the
// length of a reply, and sizes as ratios to a cache or a prompt, so it works alike at any speed and size.
class Admission {
 public:
  void parameters(kvr::Parameters& p) {
    p.flag("admission", is_enabled_, "Whether cold conversations wait for room when the caches are full");
    p.number("risk", risk_, 0, 1e3, "The chance of evicting a returning conversation that is usually taken");
    p.number("harm_weight", harm_weight_, 0, 1e3, "What a second of prefill that a placement causes for others costs");
  }

  void note_reply(double elapsed_s) { reply_s_ += std::max(1 / ++replies_, 0.005) * (elapsed_s - reply_s_); }

  // With a host tier, idle conversations may all fit while those that return find the GPU full.
  void note_warm_turn(const kvr::Context& context, std::uint32_t i) {
    const bool is_crowded = context.prefix().host_tokens[i] != 0 && has_no_room(context.eviction(i), context.worker(i));
    crowded_ += 0.02 * ((is_crowded ? 1 : 0) - crowded_);
  }
  void note_cold_start(const kvr_request& request) {
    usual_tokens_ += std::max(1 / ++cold_starts_, 0.02) * (request.prompt_tokens - usual_tokens_);
    usual_wait_s_ += 0.02 * (request.first_try_s - usual_wait_s_);
  }
  // How long the request counts as having waited. A small conversation gives more turns for its room, so it goes ahead
  // of a large one, but by less than the usual wait.
  double seniority_s(const kvr_request& request) const {
    return request.first_try_s +
           kSizeWeight * usual_wait_s_ * std::max(1 - request.prompt_tokens / std::max(usual_tokens_, 1.0), -1.0);
  }
  double reply_s() const { return reply_s_; }

  // Where most conversations end after a few turns, holding one back would only put its prefill off.
  bool applies(const kvr::Context& context) const { return is_enabled_ && context.request().long_conversations != 0; }

  // A prediction may choose among workers, but nobody waits for one.
  static bool is_needed(const kvr::Context& context) {
    return context.extension<kvr_evidence>(KVR_EXT_EVIDENCE)->evictions_hurt(context.handle()) != 0;
  }

  // Whether the request would bring little to this worker's cache that is not there.
  static bool is_warm(const kvr::Context& context, std::uint32_t i) {
    return context.uncached_tokens(i) <= std::max(kWarmShare * context.request().prompt_tokens,
                                                  kSmallShare * static_cast<double>(context.worker(i).cache_tokens));
  }

  // If not, no wait would make room for it, and it would hold up all behind it.
  static bool fits_somewhere(const kvr::Context& context) {
    return std::ranges::any_of(context.workers(), [&](const kvr_worker* worker) {
      return context.request().prompt_tokens <= worker->cache_tokens;
    });
  }

  // For each token that the request brings. Above 1 if requests in flight leave no room for it.
  double risk(const kvr::Context& context, std::uint32_t i) const {
    const kvr_eviction& eviction = context.eviction(i);
    if (has_no_room(eviction, context.worker(i))) return kNoRoom;
    double tokens = 0;
    for (const kvr_victim& victim : std::span(eviction.victims, eviction.count))
      tokens += victim.tokens * context.return_chance(victim.ending, victim.idle_s, kHorizon * reply_s_);
    return tokens / context.uncached_tokens(i);
  }

  double harm_s(const kvr::Context& context, std::uint32_t i, double risk) const {
    return harm_weight_ * risk * context.prefix().work_s[i];
  }

  // What a step spends on reading the weights is spare time, since one more request would share it. A worker with
  // hardly any is bound by decoding, and takes nothing even where its cache has room, unless the line is short.
  bool has_room(const kvr_worker& worker, double risk, double waited_s) const {
    const double spare = (worker.idle_step_s / worker.step_s - kLeastSpare) / (1 - kLeastSpare) + kSpareAtEase * ease();
    const double boldness = boldness_after(waited_s);
    const double uncrowded = std::max(1 - crowded_ / kMostCrowded, worker.inflight == 0 ? kLeastUncrowded : 0);
    return spare > 0 && risk < kNoRoom && risk <= risk_ * spare * boldness * uncrowded &&
           worker.backlog_s + worker.overdue_s <= kBacklog * reply_s_ * boldness;
  }

  // Risks fall as their victims age, with no event to say so.
  double retry_s() const { return reply_s_ / 16; }

 private:
  static bool has_no_room(const kvr_eviction& eviction, const kvr_worker& worker) {
    return eviction.short_tokens != 0 && worker.inflight != 0;
  }

  // 1 while nobody waits, and near 0 in a long line.
  double ease() const { return reply_s_ / (usual_wait_s_ + reply_s_ + 1e-9); }

  // While waits are short the fleet has time to spare, and a miss harms little. And a line that has grown longer than
  // usual moves faster, which evens the waits out.
  double boldness_after(double waited_s) const {
    const double usual_s = usual_wait_s_ + reply_s_ + 1e-9;
    return (1 + 4 * ease()) * std::pow(std::clamp((waited_s + reply_s_) / usual_s, 0.5, 2.0), 3);
  }

  static constexpr double kWarmShare = 0.4;               // Of the prompt, uncached.
  static constexpr double kSmallShare = 0.01;             // Of the cache.
  static constexpr double kHorizon = 2, kBacklog = 0.01;  // In replies.
  static constexpr double kLeastSpare = 0.1, kSpareAtEase = 0.12;
  static constexpr double kSizeWeight = 0.7;
  static constexpr double kNoRoom = 2;
  static constexpr double kMostCrowded = 0.5, kLeastUncrowded = 0.2;

  bool is_enabled_ = true;
  double risk_ = 0.2;
  double harm_weight_ = 4;
  double crowded_ = 0;  // Of the latest warm turns, the share that had to wait for memory.
  double reply_s_ = 0, replies_ = 0;
  double usual_wait_s_ = 0, usual_tokens_ = 0, cold_starts_ = 0;
};

}  // namespace least_delay
