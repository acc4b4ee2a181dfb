#pragma once

#include "engine/kv_events/decoder.hpp"
#include "registry/events/block_tree.hpp"

namespace kvroute {

// Puts one engine's numbered batches in order, and applies them to its tree. It does no I/O.
//
// A number that jumps shows a gap, which a replay may fill. One that steps back shows a restart.
class EventFeed {
 public:
  EventFeed(std::optional<std::uint32_t> rank, bool can_replay) : rank_(rank), can_replay_(can_replay) {}

  // The last two frames of a message. None may be given while a replay is wanted.
  void take(std::string_view number, std::string_view payload, double unix_s);

  // The number from which the engine should repeat its batches, if a gap is open.
  std::optional<std::uint64_t> wanted_replay() const { return held_ ? std::optional(*next_ - 1) : std::nullopt; }
  // Returns whether more is wanted.
  bool take_replayed(std::string_view number, std::string_view payload);
  void end_replay();

  // Gives up all that is known, as after a gap.
  void forget();
  std::vector<TreeChange>& changes() { return tree_.changes(); }
  FeedStatus status() const;

 private:
  std::optional<std::uint64_t> read(std::string_view number, std::string_view payload);
  void apply(std::uint64_t number, const PublishedBatch& batch);

  std::optional<std::uint32_t> rank_;
  bool can_replay_;
  BlockTree tree_;
  FeedStatus status_;
  PublishedBatch batch_;
  std::optional<std::uint64_t> next_;
  double last_sent_at_ = 0;
  std::optional<std::pair<std::uint64_t, PublishedBatch>> held_;  // The batch behind an open gap.
};

}  // namespace kvroute
