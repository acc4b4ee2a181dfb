#include "registry/prefix/prefix_cache.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <tuple>
#include <utility>

namespace kvroute {

// The first hash is known to agree. In a chain, so do all before any other that does.
std::uint32_t PrefixCache::Run::shared_with(std::span<const std::uint64_t> prompt) const {
  if (prompt.size() >= blocks.size() && prompt[blocks.size() - 1] == last) return size();
  std::size_t shared = 1;
  for (std::size_t most = std::min(blocks.size(), prompt.size()); shared < most;) {
    const std::size_t middle = (shared + most + 1) / 2;
    if (blocks[middle - 1] == prompt[middle - 1]) {
      shared = middle;
    } else {
      most = middle - 1;
    }
  }
  return static_cast<std::uint32_t>(shared);
}

std::size_t PrefixCache::bucket_of(std::uint64_t first) const {
  const std::size_t mask = table_.size() - 1;
  for (std::size_t bucket = first & mask;; bucket = (bucket + 1) & mask) {
    const auto [low, run] = table_[bucket];
    if (run == 0 || (low == static_cast<std::uint32_t>(first) && runs_[run].blocks.front() == first)) return bucket;
  }
}

void PrefixCache::grow_table() {
  for (const Bucket bucket : std::exchange(table_, std::vector<Bucket>(2 * table_.size()))) {
    if (bucket.run != 0) table_[bucket_of(runs_[bucket.run].blocks.front())] = bucket;
  }
  // Two copies keep every tag where its hash now points.
  evicted_tags_.resize(table_.size());
  std::copy_n(evicted_tags_.begin(), table_.size() / 2, evicted_tags_.begin() + std::ssize(table_) / 2);
}

// A run that had this first hash can no longer be found, and ages out.
std::uint32_t PrefixCache::add(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens) {
  Run added{.blocks = {blocks.begin(), blocks.end()}, .last = blocks.back(), .block_tokens = block_tokens};
  if (first_free_ == 0) {
    if (2 * runs_.size() > table_.size()) grow_table();
    first_free_ = static_cast<std::uint32_t>(runs_.size());
    runs_.emplace_back();
  }
  const std::uint32_t run = std::exchange(first_free_, runs_[first_free_].older);
  table_[bucket_of(added.blocks.front())] = {static_cast<std::uint32_t>(added.blocks.front()), run};
  runs_[run] = std::move(added);
  return run;
}

void PrefixCache::free(std::uint32_t run) {
  if (std::size_t gap = bucket_of(runs_[run].blocks.front()); table_[gap].run == run) {
    // Later entries move back into the gap, so the table needs no tombstones.
    const std::size_t mask = table_.size() - 1;
    for (std::size_t bucket = (gap + 1) & mask; table_[bucket].run != 0; bucket = (bucket + 1) & mask) {
      if (((bucket - table_[bucket].low) & mask) >= ((bucket - gap) & mask))
        table_[std::exchange(gap, bucket)] = table_[bucket];
    }
    table_[gap] = {};
  }
  runs_[run] = {.older = std::exchange(first_free_, run)};
}

std::uint32_t PrefixCache::split(std::uint32_t run, std::uint32_t blocks) {
  const std::uint32_t rest = add(std::span(runs_[run].blocks).subspan(blocks), runs_[run].block_tokens);
  Run& head = runs_[run];
  Run& tail = runs_[rest];
  head.blocks = std::vector(head.blocks.begin(), head.blocks.begin() + blocks);
  head.last = head.blocks.back();
  tail.rest = std::exchange(head.rest, rest);
  tail.holders = head.holders;
  tail.confirmed = head.confirmed;
  std::tie(tail.ending, tail.used_at) = std::tie(head.ending, head.used_at);
  tail.ends_prompt = std::exchange(head.ends_prompt, false);
  tail.used_tick = head.used_tick;
  tail.saved_tick = std::exchange(head.saved_tick, 0);
  tail.link = head.link;
  tail.start = head.start + blocks;
  if (head.cached) {
    cached_tokens_ -= tail.tokens();
    link(rest, run);
  }
  return rest;
}

// Puts `run` just behind `newer`.
void PrefixCache::link(std::uint32_t run, std::uint32_t newer) {
  Run& entry = runs_[run];
  entry.newer = newer;
  entry.older = std::exchange(runs_[newer].older, run);
  runs_[entry.older].newer = run;
  entry.cached = true;
  cached_tokens_ += entry.tokens();
}

void PrefixCache::unlink(std::uint32_t run) {
  Run& entry = runs_[run];
  if (!std::exchange(entry.cached, false)) return;
  runs_[entry.newer].older = entry.older;
  runs_[entry.older].newer = entry.newer;
  cached_tokens_ -= entry.tokens();
}

void PrefixCache::evict(std::vector<Stretch>* evicted) {
  while (cached_tokens_ > capacity_) {
    std::uint32_t oldest = runs_[0].newer;
    if (pins_ && runs_[oldest].holders != 0) {
      if (cached_tokens_ <= active_tokens_) return;
      unlink(oldest);
      link(oldest, 0);
      continue;
    }
    const std::uint64_t blocks = (cached_tokens_ - capacity_ - 1) / runs_[oldest].block_tokens + 1;
    if (blocks < runs_[oldest].size() && runs_[oldest].holders != 0)
      oldest = split(oldest, runs_[oldest].size() - blocks);
    const Run& entry = runs_[oldest];
    const std::span gone = std::span(entry.blocks).last(std::min<std::size_t>(blocks, entry.size()));
    if (evicted != nullptr && entry.confirmed) evicted->push_back({{gone.begin(), gone.end()}, entry.block_tokens});
    evicted_tags_[gone.front() & (evicted_tags_.size() - 1)] = tag_of(gone.front());
    shorten(oldest, entry.size() - gone.size());
  }
}

void PrefixCache::shorten(std::uint32_t run, std::uint32_t blocks) {
  Run& entry = runs_[run];
  evicted_tick_ = std::max(evicted_tick_, entry.used_tick);
  if (blocks == 0) {
    unlink(run);
    if (entry.holders == 0) free(run);
    return;
  }
  cached_tokens_ -= std::uint64_t{entry.size() - blocks} * entry.block_tokens;
  entry.blocks.resize(blocks);
  if (2 * entry.blocks.size() < entry.blocks.capacity()) entry.blocks.shrink_to_fit();
  entry.last = entry.blocks.back();
}

PrefixCache::Pruned PrefixCache::prune(std::uint64_t capacity, const BlocksLeft& blocks_left) {
  // The engine's order is nearly ours, so what it has evicted is among the oldest.
  constexpr std::size_t kMostKept = 8, kMostWalked = 1024;
  Pruned pruned;
  std::array<std::uint32_t, kMostKept> unknown{};
  std::size_t kept = 0, unknowns = 0;
  for (std::uint32_t next = runs_[0].newer, walked = 0; next != 0 && kept < kMostKept && walked < kMostWalked;
       ++walked) {
    const std::uint32_t run = std::exchange(next, runs_[next].newer);
    const Run& entry = runs_[run];
    if (entry.holders != 0) continue;
    const std::optional<std::uint32_t> left = entry.link ? blocks_left(*entry.link) : std::nullopt;
    const std::uint64_t over = cached_tokens_ - std::min(cached_tokens_, capacity);
    const std::uint64_t gone = left ? entry.start + entry.size() - std::min(entry.start + entry.size(), *left)
                                    : (over + entry.block_tokens - 1) / entry.block_tokens;
    const auto blocks = static_cast<std::uint32_t>(entry.size() - std::min<std::uint64_t>(entry.size(), gone));
    if (gone != 0) shorten(run, blocks);
    if (blocks != 0) ++kept;
    if (!left && blocks != 0) unknown.at(unknowns++) = run;
    if (left) (gone != 0 ? pruned.found_gone : pruned.found_present) = true;
    // What is older than something that is gone has gone too.
    for (; left && gone != 0 && unknowns != 0; --kept) shorten(unknown.at(--unknowns), 0);
  }
  return pruned;
}

void PrefixCache::drop_idle() {
  for (std::uint32_t next = runs_[0].newer; next != 0;) {
    const std::uint32_t run = std::exchange(next, runs_[next].newer);
    if (runs_[run].holders == 0) shorten(run, 0);
  }
}

void PrefixCache::set_capacity(std::uint64_t tokens) {
  capacity_ = tokens;
  evict(nullptr);
}

PrefixCache::Match PrefixCache::match(std::span<const std::uint64_t> blocks) const {
  Match match;
  while (match.blocks < blocks.size()) {
    const std::uint32_t found = table_[bucket_of(blocks[match.blocks])].run;
    const Run& run = runs_[found];
    if (!run.cached) break;
    const std::uint32_t shared = run.shared_with(blocks.subspan(match.blocks));
    match = {match.blocks + shared, run.holders, run.confirmed, found, shared};
    if (shared < run.size()) break;
  }
  return match;
}

std::uint32_t PrefixCache::blocks_to_checkpoint(std::span<const std::uint64_t> blocks) const {
  std::uint32_t found = 0;
  for (std::uint32_t at = 0; at < blocks.size();) {
    const Run& run = runs_[table_[bucket_of(blocks[at])].run];
    if (!run.cached) break;
    const std::uint32_t shared = run.shared_with(blocks.subspan(at));
    at += shared;
    // A prompt's last block is mostly a partial one, which the next turn does not have.
    if (shared + (run.ends_prompt ? 1 : 0) >= run.size() && run.saved_tick > evicted_tick_) found = at;
    if (shared < run.size()) break;
  }
  return found;
}

std::optional<PrefixCache::Match> PrefixCache::continued(const Match& match, std::uint64_t block) const {
  const Run& last = runs_[match.run];
  if (match.blocks_of_run < last.size()) {
    if (last.blocks[match.blocks_of_run] != block) return std::nullopt;
    return Match{match.blocks + 1, last.holders, last.confirmed, match.run, match.blocks_of_run + 1};
  }
  const std::uint32_t next = table_[bucket_of(block)].run;
  if (!runs_[next].cached) return std::nullopt;
  return Match{match.blocks + 1, runs_[next].holders, runs_[next].confirmed, next, 1};
}

PrefixCache::BlockLinks PrefixCache::links(std::span<const std::uint64_t> blocks, const Match& match) const {
  const auto link_of = [](const Run& run) { return run.holders == 0 ? run.link.get() : nullptr; };
  BlockLinks links{link_of(runs_[match.run])};
  for (std::uint32_t at = 0; links.last != nullptr && at < match.blocks - match.blocks_of_run;) {
    const Run& run = runs_[table_[bucket_of(blocks[at])].run];
    // A prompt's runs end with those that it shares with the fewest others.
    if (link_of(run) == links.last) break;
    at += run.size();
    links.earlier = link_of(run);
    links.earlier_blocks = at;
  }
  return links;
}

std::uint64_t PrefixCache::depth(std::span<const std::uint64_t> blocks) const {
  constexpr int kMaxRunsWalked = 512;
  const Match last = match(blocks);
  if (last.blocks == 0) return 0;
  std::uint64_t tokens = std::uint64_t{last.blocks_of_run} * runs_[last.run].block_tokens;
  int walked = 0;
  for (std::uint32_t run = runs_[last.run].newer; run != 0; run = runs_[run].newer) {
    if (++walked > kMaxRunsWalked) return cached_tokens_;
    tokens += runs_[run].tokens();
  }
  return tokens;
}

PrefixCache::Hold PrefixCache::insert(std::span<const std::uint64_t> blocks, std::uint32_t block_tokens) {
  Hold hold;
  ++ticks_;
  std::uint32_t checkpoint = 0;  // The run at whose end a hybrid model's hit would end.
  for (std::uint32_t newer = 0, start = 0; !blocks.empty();) {
    std::uint32_t run = table_[bucket_of(blocks.front())].run;
    if (newer != 0 && !runs_[run].cached) runs_[newer].saved_tick = ticks_;
    if (run == 0) {
      run = add(blocks, block_tokens);
    } else if (const std::uint32_t shared = runs_[run].shared_with(blocks); shared < runs_[run].size()) {
      split(run, shared);
    }
    Run& entry = runs_[run];
    if (entry.cached && entry.saved_tick > evicted_tick_) checkpoint = run;
    entry.confirmed = entry.confirmed && entry.cached;
    entry.start = std::exchange(start, start + entry.size());
    if (run != newer) {
      unlink(run);
      link(run, std::exchange(newer, run));
    }
    if (entry.holders++ == 0) {
      active_blocks_ += entry.size();
      active_tokens_ += entry.tokens();
    }
    hold.parts.push_back({run, entry.size()});
    blocks = blocks.subspan(entry.size());
    entry.used_tick = ticks_;
    if (blocks.empty()) std::tie(entry.saved_tick, entry.ends_prompt) = std::pair(ticks_, true);
  }
  if (checkpoint != 0) runs_[checkpoint].saved_tick = ticks_;
  evict(&hold.evicted);
  return hold;
}

void PrefixCache::confirm(const Hold& hold) {
  for (auto [run, blocks] : hold.parts) {
    for (; blocks != 0; run = runs_[run].rest) {
      blocks -= runs_[run].size();
      runs_[run].confirmed = true;
    }
  }
}

void PrefixCache::let_go(std::uint32_t run, bool prefilled) {
  Run& entry = runs_[run];
  entry.confirmed = entry.confirmed || prefilled;
  if (--entry.holders != 0) return;
  active_blocks_ -= entry.size();
  active_tokens_ -= entry.tokens();
  if (!entry.confirmed) unlink(run);
  if (!entry.cached) free(run);
}

void PrefixCache::victims(std::uint64_t tokens, std::uint64_t capacity, std::vector<Victim>& out) const {
  constexpr int kMaxRunsWalked = 512;
  out.clear();
  // Where events say what is gone, more than the capacity may be left. That is not this request's doing.
  const std::uint64_t over = std::min(std::max(cached_tokens_ + tokens, capacity) - capacity, tokens);
  std::uint64_t left = std::min(over, cached_tokens_ - std::min(cached_tokens_, active_tokens_));
  int walked = 0;
  for (std::uint32_t run = runs_[0].newer; run != 0 && left != 0; run = runs_[run].newer) {
    const Run& entry = runs_[run];
    const bool is_last = ++walked == kMaxRunsWalked;
    if (entry.holders != 0 && !is_last) continue;
    const LastUse use{entry.used_at, entry.ending};
    if (out.empty() || out.back().last_use != use) out.push_back({0, use});
    const std::uint64_t taken = is_last ? left : std::min(left, entry.tokens());
    out.back().tokens += taken;
    left -= taken;
  }
}

void PrefixCache::release(const Hold& hold, bool prefilled, LastUse use,
                          const std::shared_ptr<const BlockLink>& block_link) {
  std::uint32_t newer = 0;
  for (auto [run, blocks] : hold.parts) {
    while (blocks != 0) {
      blocks -= runs_[run].size();
      if (prefilled) std::tie(runs_[run].used_at, runs_[run].ending) = std::tie(use.at, use.ending);
      if (block_link) runs_[run].link = block_link;
      if (prefilled && pins_ && run != newer) {
        unlink(run);
        link(run, std::exchange(newer, run));
      }
      let_go(std::exchange(run, runs_[run].rest), prefilled);
    }
  }
  evict(nullptr);
  if (prefilled) return;
  for (const Stretch& stretch : std::views::reverse(hold.evicted)) add_oldest(stretch);
}

std::vector<Stretch> PrefixCache::contents() const {
  std::vector<Stretch> contents;
  for (std::uint32_t run = runs_[0].older; run != 0; run = runs_[run].older)
    contents.push_back({runs_[run].blocks, runs_[run].block_tokens});
  return contents;
}

void PrefixCache::add_oldest(const Stretch& stretch) {
  for (std::span blocks = stretch.blocks; !blocks.empty();) {
    std::uint32_t run = table_[bucket_of(blocks.front())].run;
    const std::uint64_t room = capacity_ - std::min(capacity_, cached_tokens_);
    if (run == 0) {
      const std::size_t fitting = std::min(blocks.size(), room / stretch.block_tokens);
      if (fitting == 0) return;
      run = add(blocks.first(fitting), stretch.block_tokens);
    } else if (const std::uint32_t shared = runs_[run].shared_with(blocks); shared < runs_[run].size()) {
      split(run, shared);
    }
    Run& entry = runs_[run];
    if (!entry.cached && entry.tokens() > room) return;
    if (!entry.cached) link(run, runs_[0].newer);
    entry.confirmed = true;
    entry.saved_tick = evicted_tick_ + 1;  // The router that it comes from does not say.
    blocks = blocks.subspan(entry.size());
  }
}

}  // namespace kvroute
