#pragma once

#include "engine/routing/plan.hpp"

namespace kvroute {

// KV on its way to a leg's worker. It takes the link up, and then shows how fast that is.
class Transit {
 public:
  // `rest_s` is what the reader needs from the KV's arrival to its first token.
  Transit(const Incoming& incoming, Registry& registry, Worker& reader, double rest_s, Time now)
      : kind(incoming.grant.kind()),
        source(incoming.grant.source_handle()),
        tokens(incoming.moved_tokens),
        starts_at_(kind == TransferKind::pull ? now + from_seconds(incoming.wait_s) : kNever),
        rest_s_(rest_s),
        backlog_s_(reader.backlog.all().seconds - reader.backlog.done_s(now)) {
    reader.transfers.receives_until = registry.workers().find(source)->transfers.sends_until =
        now + from_seconds(incoming.wait_s + incoming.seconds);
  }

  void note_prefilled(Time now) { starts_at_ = now; }

  void note_first_token(Registry& registry, Worker& reader, Time now) {
    if (now < starts_at_ || tokens < kFewestTimedTokens) return;
    const double took_s = to_seconds(now - starts_at_) - rest_s_;
    // A pull that has ended within the wait for earlier prefills shows only how slow the link is not.
    const double known_s = registry.link_token_s(reader, now).value_or(reader.stated_link_token_s());
    if (kind == TransferKind::split || took_s > 1.25 * backlog_s_ || took_s < LinkSpeed::kLatencyS + known_s * tokens)
      note_time(registry, reader, took_s, now);
  }

  // Of the transfer alone.
  void note_time(Registry& registry, Worker& reader, double took_s, Time now) {
    starts_at_ = kNever;
    registry.note_link_speed(reader, std::max(took_s - LinkSpeed::kLatencyS, 0.0) / std::max(tokens, 1U), now);
  }

  TransferKind kind;
  WorkerHandle source;
  std::uint32_t tokens;

 private:
  // The time of fewer is lost among the other waits of a first token.
  static constexpr std::uint32_t kFewestTimedTokens = 2048;

  Time starts_at_;
  double rest_s_, backlog_s_;
};

}  // namespace kvroute
