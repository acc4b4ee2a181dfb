#include "base/random_hex.hpp"

#include <random>

namespace kvroute {

std::string random_hex(std::size_t digits) {
  thread_local std::mt19937_64 generator = [] {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  std::string out(digits, '0');
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < digits; ++i, bits >>= 4U) {
    if (i % 16 == 0) bits = generator();
    out[i] = "0123456789abcdef"[bits & 15U];
  }
  return out;
}

}  // namespace kvroute
