// Fast hashes that are the same in every run and on every machine.
#pragma once

#include <cstdint>
#include <string_view>

namespace kvroute {

struct Hash128 {
  std::uint64_t low = 0;
  std::uint64_t high = 0;
};

std::uint64_t hash64(std::string_view bytes, std::uint64_t seed = 0);
Hash128 hash128(std::string_view bytes);
// The next link of a chain. Quicker than hash64 on a few hundred bytes.
std::uint64_t hash_block(std::string_view bytes, std::uint64_t before);

// Scrambles `value` into `seed`, by the finaliser of SplitMix64.
constexpr std::uint64_t mix(std::uint64_t seed, std::uint64_t value) {
  std::uint64_t x = seed + 0x9E3779B97F4A7C15ULL * (value + 1);
  x = (x ^ (x >> 30U)) * 0xBF58476D1CE4E5B9ULL;
  x = (x ^ (x >> 27U)) * 0x94D049BB133111EBULL;
  return x ^ (x >> 31U);
}

}  // namespace kvroute
