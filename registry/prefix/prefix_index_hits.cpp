// The part of PrefixIndex that predicts a hit. It changes nothing.
#include <ranges>

#include "registry/prefix/prefix_index.hpp"

namespace kvroute {
namespace {

bool follows(const TokenPositions::Position& position, const BlockChain& prompt, std::uint32_t blocks) {
  return position.boundary.bytes / prompt.block_bytes == blocks;
}

// The last token position in the block behind a match that the worker has too. It extends the match by that one's
// block.
const TokenPositions::Position* reach_position(const BlockChain& prompt, const PrefixCache& cache, const Worker& worker,
                                               PrefixCache::Match& match) {
  for (const TokenPositions::Position& each : std::views::reverse(prompt.positions)) {
    if (!follows(each, prompt, match.blocks)) continue;
    if (each.is_preamble || each.boundary.bytes % prompt.block_bytes == 0) {
      const bool has_had_it =
          (each.workers & TokenPositions::bit_of(worker.handle.slot)) != 0 && cache.cached_tokens() != 0;
      if (match.blocks != 0 || has_had_it) return &each;
    } else if (const std::optional<PrefixCache::Match> longer = cache.continued(match, each.boundary.hash)) {
      match = *longer;
      return &each;
    }
  }
  return nullptr;
}

// The last one in the block that follows so many.
const TokenPositions::Position* position_after(const BlockChain& prompt, std::uint32_t blocks) {
  for (const TokenPositions::Position& each : std::views::reverse(prompt.positions)) {
    if (follows(each, prompt, blocks)) return &each;
  }
  return nullptr;
}

// 0 stands for a size that is unknown.
std::uint32_t in_whole_blocks(std::uint64_t tokens, std::uint32_t block_tokens) {
  return static_cast<std::uint32_t>(tokens - tokens % std::max(block_tokens, 1U));
}

}  // namespace

PrefixIndex::Hit PrefixIndex::hit(const BlockChain& prompt, const Worker& worker) const {
  const PrefixCache& cache = *caches_[worker.handle.slot];
  PrefixCache::Match match = cache.match(prompt.blocks);
  Hit hit{.sharers = match.holders, .confirmed = match.confirmed, .blocks = match.blocks};
  std::uint64_t held = prompt.tokens_in(match.blocks);
  if (held >= prompt.tokens) {
    const std::size_t all_but_last =
        prompt.positions.empty() ? (prompt.tokens - 1) / prompt.block_tokens : match.blocks - 1;
    const PrefixCache::Match shorter = cache.match(prompt.blocks.first(all_but_last));
    std::tie(hit.sharers, hit.confirmed) = std::tie(shorter.holders, shorter.confirmed);
  } else if (hit.position = reach_position(prompt, cache, worker, match); hit.position != nullptr) {
    const double reply = worker.reported_cache.needs_checkpoints
                             ? 0
                             : worker.reply_reuse.share(hit.position->ending) * hit.position->reply_tokens;
    held = hit.position->tokens + static_cast<std::uint64_t>(reply);
  }
  hit.tokens = static_cast<std::uint32_t>(std::min<std::uint64_t>(held, prompt.tokens - 1));
  // Where the engine's block size is unknown, ours stands in.
  const std::uint32_t own_unit = hit.position != nullptr ? 1 : prompt.block_tokens;
  hit.tokens -= hit.tokens % (worker.block_tokens() != 0 ? worker.block_tokens() : own_unit);
  if (hit.tokens != 0 && worker.feed.state != FeedStatus::State::off) correct(hit, prompt, match, worker);
  if (hit.tokens == 0) return hit;
  // SGLang's events say nothing of checkpoints.
  if (worker.reported_cache.needs_checkpoints && !(hit.is_exact && mirrors_[worker.handle.slot]->has_checkpoints()))
    follow_checkpoints(hit, prompt, worker);
  if (worker.cache_shape().host_tokens != 0 && !hit.is_exact) guess_tier(hit, prompt, worker);
  return hit;
}

void PrefixIndex::follow_checkpoints(Hit& hit, const BlockChain& prompt, const Worker& worker) const {
  const std::uint32_t blocks = caches_[worker.handle.slot]->blocks_to_checkpoint(prompt.blocks);
  if (blocks != 0 && blocks == hit.blocks) return;
  hit.position = blocks != 0 ? position_after(prompt, blocks) : nullptr;
  const std::uint64_t tokens = hit.position != nullptr ? hit.position->tokens : prompt.tokens_in(blocks);
  const std::uint32_t on_gpu = hit.tokens - hit.offloaded.host - hit.offloaded.storage;
  hit.tokens = in_whole_blocks(std::min<std::uint64_t>(tokens, hit.tokens), worker.block_tokens());
  hit.offloaded = {hit.tokens - std::min(hit.tokens, on_gpu)};
}

// The GPU has what was used last, and loses a prompt from its end.
void PrefixIndex::guess_tier(Hit& hit, const BlockChain& prompt, const Worker& worker) const {
  const std::uint64_t deep = depth(prompt, worker), gpu = worker.gpu_tokens();
  if (deep <= gpu) return;
  const auto on_gpu = static_cast<std::uint32_t>(hit.tokens - std::min<std::uint64_t>(deep - gpu, hit.tokens));
  if (const std::uint32_t chunk = worker.reported_cache.host_chunk_tokens; chunk != 0) {
    const std::uint32_t of_prompt = hit.position != nullptr ? std::min(hit.position->tokens, hit.tokens) : hit.tokens;
    hit.tokens = std::max(in_whole_blocks(of_prompt, chunk), in_whole_blocks(on_gpu, worker.block_tokens()));
  }
  hit.offloaded.host = hit.tokens - std::min(on_gpu, hit.tokens);
}

void PrefixIndex::correct(Hit& hit, const BlockChain& prompt, const PrefixCache::Match& match,
                          const Worker& worker) const {
  const CacheMirror& mirror = *mirrors_[worker.handle.slot];
  const PrefixCache::BlockLinks links = caches_[worker.handle.slot]->links(prompt.blocks, match);
  // Without a count of the engine's, a checkpoint may lie in our next block, or be put too early by its bytes.
  const auto reusable = [&](const BlockLink* link, std::uint32_t tokens,
                            bool is_counted) -> std::optional<TokensByTier> {
    if (link == nullptr) return std::nullopt;
    if (!mirror.has_checkpoints()) return mirror.held(*link, tokens);
    const std::uint32_t doubt =
        is_counted ? 0 : std::max(prompt.block_tokens - 1, prompt.block_bytes != 0 ? tokens / 8 : 0);
    std::optional<TokensByTier> held = mirror.held(*link, std::min(tokens + doubt, prompt.tokens - 1));
    if (!held) return held;
    const std::uint32_t last = mirror.last_checkpoint(*link, held->back());
    for (std::uint32_t& each : *held) each = std::min(each, last);
    return held;
  };
  const bool is_counted = hit.position != nullptr && !hit.position->is_preamble;
  std::optional<TokensByTier> held = reusable(links.last, hit.tokens, is_counted);
  if (!held) return;
  if (held->back() < hit.tokens) hit.position = nullptr;
  // A later request may have brought the start of the prompt back.
  if (held->front() < hit.tokens && links.earlier_blocks != 0) {
    const TokenPositions::Position* position = position_after(prompt, links.earlier_blocks);
    if (position != nullptr && !position->is_preamble) position = nullptr;
    const std::uint32_t shared = in_whole_blocks(
        std::min<std::uint64_t>(position != nullptr ? position->tokens : prompt.tokens_in(links.earlier_blocks),
                                hit.tokens),
        worker.block_tokens());
    const bool is_saved = !worker.reported_cache.needs_checkpoints ||
                          caches_[worker.handle.slot]->blocks_to_checkpoint(
                              prompt.blocks.first(links.earlier_blocks)) == links.earlier_blocks;
    const std::uint32_t assumed = is_saved ? shared : 0;
    const TokensByTier earlier =
        reusable(links.earlier, shared, false).value_or(TokensByTier{assumed, assumed, assumed});
    if (earlier.back() > held->back()) hit.position = position;  // So that the reply can correct it.
    for (std::size_t tier = 0; tier < kTierCount; ++tier) held->at(tier) = std::max(held->at(tier), earlier.at(tier));
  }
  const auto [gpu, host, any] = *held;
  hit.tokens = any;
  hit.offloaded = {host - gpu, any - host};
  hit.is_exact = true;
}

}  // namespace kvroute
