#pragma once

#include "registry/prefix/token_positions.hpp"

namespace kvroute {

// A prompt as the prefix index takes it.
struct BlockChain {
  std::span<const std::uint64_t> blocks;
  std::uint32_t block_tokens = 1;  // By the usual size of a token.
  std::uint32_t tokens = 1;
  std::uint32_t whole_blocks = 0;  // A partial last block recurs in no longer prompt.

  // In order. The next two are set if there are any.
  std::span<const TokenPositions::Position> positions;
  std::uint32_t block_bytes = 0;
  std::uint64_t bytes = 0;

  // The position at which that many blocks end. It may be beyond the prompt's end.
  std::uint64_t tokens_in(std::uint32_t count) const {
    if (positions.empty()) return std::uint64_t{count} * block_tokens;
    const std::uint64_t at = std::uint64_t{count} * block_bytes;
    if (at >= bytes) return tokens;
    std::uint64_t from = 0, from_tokens = 0, to = bytes, to_tokens = tokens;
    for (const TokenPositions::Position& each : positions) {
      const bool is_after = each.boundary.bytes > at;
      (is_after ? to : from) = each.boundary.bytes;
      (is_after ? to_tokens : from_tokens) = each.tokens;
      if (is_after) break;
    }
    return from_tokens + (to_tokens - from_tokens) * (at - from) / (to - from);
  }
};

}  // namespace kvroute
