#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "base/time.hpp"
#include "registry/events/tree_change.hpp"

namespace kvroute {

// Links one attempt's prompt to the engine's blocks, which needs no tokenizer.
struct BlockLink {
  std::vector<RunPoint> path;  // Where it leaves each block run, from the root on. Empty until its events come.
  std::uint32_t epoch = 0;
  bool is_orphan = false;
  std::uint32_t first_store = 0;  // The tokens of the path that come before those which it has computed.

  // As the worker reports them, or else as predicted.
  struct Counts {
    std::uint32_t prompt = 0, cached = 0, output = 0;
    bool is_prompt_reported = false, is_cached_reported = false;
    bool is_one_prompt = true;  // And the router has seen all of it.
  } tokens;
  double tokens_per_block = 1;  // Of the router's blocks.
  Time placed_at;
  bool is_claimed = false;  // Another router's events may come before its booking does.
};

// What the router knows of one engine's cache from its events: how much of each block run is left, and which attempts
// have made which block runs.
class CacheMirror {
 public:
  void apply(std::span<const TreeChange> changes, Time now);
  void note_batch(Time now);

  // For an attempt that is being sent with this attempt id. It must be ended.
  std::shared_ptr<BlockLink> begin(std::uint64_t attempt_id, Time now);
  // Returns false if the attempt has left nothing by which to find its blocks.
  bool end(std::uint64_t attempt_id, std::optional<BlockLink::Counts> prefilled, Time now);
  // Forgets the attempts whose events are overdue, and finds out whether the feed has gone silent.
  void expire(Time now);

  // What is left of the first `limit` tokens of an attempt's prompt and reply. Nothing if the events cannot tell.
  std::optional<TokensByTier> held(const BlockLink& link, std::uint32_t limit) const;
  // Whether the model is a hybrid, and if so, the last position up to `limit` at which a hit on that prompt can end.
  bool has_checkpoints() const { return window_tokens_ != 0; }
  std::uint32_t last_checkpoint(const BlockLink& link, std::uint32_t limit) const;
  // Whether the events say what becomes of our prompts.
  bool is_exact() const { return has_links_ && !is_silent_; }
  bool is_silent() const { return is_silent_; }
  bool has_evicted() const { return has_evicted_; }

 private:
  // Blocks that were stored in a row, with no attempt id.
  struct Unnamed {
    RunPoint end;
    std::uint32_t tokens = 0;
    std::optional<std::uint32_t> depth;  // Of the first.
    Time began_at;
  };
  struct Expiry {
    Time at;
    std::uint64_t attempt_id;
    bool has_ended;
  };

  void grow(const tree_change::Growth& growth, Time now);
  void note_unnamed(const tree_change::Growth& growth, Time now);
  void match_unnamed(BlockLink& link);
  // Gives the block link the path to `end`, of which it has computed the last `tokens`.
  void lead_to(BlockLink& link, RunPoint end, std::uint32_t tokens);
  // False if some block on the way is not known to be there.
  bool find_path(RunPoint end, std::vector<RunPoint>& path) const;
  const tree_change::BlockRun* run_at(RunPoint point) const;
  bool expects_stores(const BlockLink& link) const;
  bool is_unannounced(const BlockLink& link) const;
  bool may_match_unnamed(const BlockLink& link) const;
  // The tokens in front of an orphan's path.
  std::uint32_t unseen_tokens(const BlockLink& link) const;

  std::vector<tree_change::BlockRun> runs_;            // By number.
  std::vector<tree_change::Checkpoints> checkpoints_;  // Likewise.
  std::uint32_t window_tokens_ = 0;
  std::unordered_map<std::uint64_t, std::shared_ptr<BlockLink>>
      links_;  // By attempt id, while events for them may come.
  std::deque<Expiry> expiries_;
  std::deque<Unnamed> unnamed_;
  std::deque<std::shared_ptr<BlockLink>> unmatched_;  // Ended ones that have had no named event.
  std::vector<RunPoint> path_;                        // Scratch.
  std::uint32_t epoch_ = 0;
  std::uint32_t block_tokens_ = 16;
  Time last_batch_at_ = Time::min();
  bool has_links_ = false, is_silent_ = false, has_evicted_ = false;
  bool has_seen_attempt_ids_ = false;
  unsigned unannounced_ = 0;  // Prefills since the last batch that we expected, and that the worker has not confirmed.
};

}  // namespace kvroute
