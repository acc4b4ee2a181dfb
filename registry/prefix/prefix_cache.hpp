#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/time.hpp"
#include "registry/estimates/usage.hpp"

namespace kvroute {

struct BlockLink;

// Blocks that follow one another in some prompt.
struct Stretch {
  std::vector<std::uint64_t> blocks;
  std::uint32_t block_tokens = 1;
};

// A shadow of one engine's prefix cache: the blocks that it was sent, least recently used out first. Block hashes are
// chained, and a prompt's last block counts as used first, so whoever has a block has all before it.
//
// Blocks that have always been used together are one run: an array, found by its first hash. So the work goes by the
// places where prompts part, and a new prompt costs one copy and one entry, however long it is.
class PrefixCache {
 public:
  // What one request in flight has here.
  struct Hold {
    struct Part {
      std::uint32_t run, blocks;
    };
    std::vector<Part> parts;
    std::vector<Stretch> evicted;  // To make room for it, oldest first.
  };

  // The leading blocks of a prompt that are cached, and what is known of the last of them.
  struct Match {
    std::uint32_t blocks = 0;
    std::uint32_t holders = 0;  // Requests in flight that have it.
    bool confirmed = false;     // A request that had it was prefilled.
    std::uint32_t run = 0, blocks_of_run = 0;
  };

  // When a request last used some blocks, and how its reply ended.
  struct LastUse {
    Time at = Time::min();
    Ending ending = Ending::other;
    bool operator==(const LastUse&) const = default;
  };
  struct Victim {
    std::uint64_t tokens;
    LastUse last_use;
  };

  // If it `pins`, blocks are not evicted while a request holds them, and count as used when that ends.
  explicit PrefixCache(bool pins = false) : pins_(pins) {}

  // What would be evicted for `tokens` more, oldest first.
  void victims(std::uint64_t tokens, std::uint64_t capacity, std::vector<Victim>& out) const;
  void set_capacity(std::uint64_t tokens);
  Match match(std::span<const std::uint64_t> blocks) const;
  // The most blocks of a match at whose end a hybrid model still has a checkpoint. It saves one where a prompt ends,
  // and where one is seen to branch off from another. They are used only by a hit, so they age by themselves.
  std::uint32_t blocks_to_checkpoint(std::span<const std::uint64_t> blocks) const;
  // The match, with one more block. Nothing if that is not cached there.
  std::optional<Match> continued(const Match& match, std::uint64_t block) const;
  // The block links of a match's last run, and of the last one before it that has another. A run in use has none.
  struct BlockLinks {
    const BlockLink* last = nullptr;
    const BlockLink* earlier = nullptr;
    std::uint32_t earlier_blocks = 0;  // Where that run ends.
  };
  BlockLinks links(std::span<const std::uint64_t> blocks, const Match& match) const;
  // The tokens that a cache must hold to still have the blocks that match: theirs, and all that were used since. Past
  // a few hundred runs it is taken to be all that is cached, which bounds the work.
  std::uint64_t depth(std::span<const std::uint64_t> blocks) const;
  // Whether an eviction began at this block not long ago, as far as a small table can tell.
  bool has_evicted(std::uint64_t hash) const {
    return evicted_tags_[hash & (evicted_tags_.size() - 1)] == tag_of(hash);
  }
  void prefetch(std::uint64_t hash) const { __builtin_prefetch(&table_[hash & (table_.size() - 1)]); }

  // Enters a prompt at dispatch, so that the next request sees it. The hold must be released.
  [[nodiscard]] Hold insert(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens);
  // Its request has given a first token.
  void confirm(const Hold& hold);
  // Unless it was `prefilled`, the request leaves no trace: its new blocks go, and those that it evicted return.
  void release(const Hold& hold, bool prefilled) { release(hold, prefilled, {}); }
  // Its blocks keep the block link that they have if it brings none.
  void release(const Hold& hold, bool prefilled, LastUse use,
               const std::shared_ptr<const BlockLink>& block_link = nullptr);

  // Evicts the oldest blocks that the engine no longer has, and those of which that is unknown down to `capacity`.
  // `blocks_left` says how many of a block link's prompt the engine has, if it can.
  struct Pruned {
    bool found_gone = false, found_present = false;
  };
  using BlocksLeft = std::function<std::optional<std::uint32_t>(const BlockLink&)>;
  Pruned prune(std::uint64_t capacity, const BlocksLeft& blocks_left);
  // Evicts all that no request holds.
  void drop_idle();

  // All that is cached, newest first. Given to add_oldest() in that order, it fills another cache alike.
  std::vector<Stretch> contents() const;
  // Adds as much as fits without evicting anything.
  void add_oldest(const Stretch& stretch);

  std::uint64_t cached_tokens() const { return cached_tokens_; }
  // Of the distinct blocks that requests in flight hold.
  std::uint32_t active_blocks() const { return active_blocks_; }
  std::uint64_t active_tokens() const { return active_tokens_; }

 private:
  // Run 0 is the list's head, and stands for "none" in the table.
  struct Run {
    std::vector<std::uint64_t> blocks;
    std::uint64_t last = 0;  // A copy, which most look-ups need no more than.
    std::uint32_t block_tokens = 0;
    std::uint32_t newer = 0, older = 0;
    std::uint32_t rest = 0;  // What was last split off it. A hold on the whole goes on there.
    std::uint32_t holders = 0;
    bool cached = false;  // In the list. A held run may have been evicted from it.
    bool confirmed = false;
    bool ends_prompt = false;
    Ending ending = Ending::other;
    Time used_at = Time::min();
    std::uint64_t used_tick = 0, saved_tick = 0;  // Of `ticks_`. The second is its checkpoint's, or 0.
    std::shared_ptr<const BlockLink> link;        // Of the last request that used it.
    std::uint32_t start = 0;                      // The blocks before it in that one's prompt.

    std::uint32_t size() const { return static_cast<std::uint32_t>(blocks.size()); }
    std::uint64_t tokens() const { return blocks.size() * block_tokens; }
    std::uint32_t shared_with(std::span<const std::uint64_t> prompt) const;
  };
  // A run's first hash is told by its low half here, and by the run itself once that agrees.
  struct Bucket {
    std::uint32_t low = 0, run = 0;
  };

  static std::uint16_t tag_of(std::uint64_t hash) { return static_cast<std::uint16_t>(hash >> 48U) | 1U; }
  std::size_t bucket_of(std::uint64_t first) const;
  std::uint32_t add(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens);
  void grow_table();
  void free(std::uint32_t run);
  // Leaves `run` its first `blocks`, and returns the rest.
  std::uint32_t split(std::uint32_t run, std::uint32_t blocks);
  void link(std::uint32_t run, std::uint32_t newer);
  void unlink(std::uint32_t run);
  void let_go(std::uint32_t run, bool prefilled);
  // No request may hold it, unless it goes whole.
  void shorten(std::uint32_t run, std::uint32_t blocks);
  void evict(std::vector<Stretch>* evicted);

  bool pins_;
  std::uint64_t capacity_ = 0;
  std::uint64_t cached_tokens_ = 0;
  std::uint64_t active_tokens_ = 0;
  std::uint64_t ticks_ = 0, evicted_tick_ = 0;  // They count uses.
  std::uint32_t active_blocks_ = 0;
  std::uint32_t first_free_ = 0;  // Free runs are chained through `older`.
  std::vector<Run> runs_ = std::vector<Run>(1);
  std::vector<Bucket> table_ = std::vector<Bucket>(16);  // Linear probing, at most half full.
  std::vector<std::uint16_t> evicted_tags_ = std::vector<std::uint16_t>(16);
};

}  // namespace kvroute
