#include "base/hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kvroute {

std::uint64_t hash64(std::string_view bytes, std::uint64_t seed) {
  // Seeding XXH3 itself derives a new secret for each long input, which costs more than a block's hash.
  return mix(seed, XXH3_64bits(bytes.data(), bytes.size()));
}

[[gnu::flatten]] std::uint64_t hash_block(std::string_view bytes, std::uint64_t before) {
  // Up to this length XXH3 has no state to set up and to fold.
  constexpr std::size_t kPiece = 128;
  for (; bytes.size() >= 2 * kPiece; bytes.remove_prefix(2 * kPiece))
    before = mix(before + XXH3_64bits(bytes.data(), kPiece), XXH3_64bits(bytes.data() + kPiece, kPiece));
  return bytes.empty() ? before : mix(before, XXH3_64bits(bytes.data(), bytes.size()));
}

Hash128 hash128(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

}  // namespace kvroute
