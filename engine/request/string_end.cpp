// Looks at 64 bytes at a time, as one bit for each, so that an escape costs no branch.
#include "engine/request/string_end.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace kvroute {
namespace {

constexpr std::size_t kStep = 64;
using Bytes [[gnu::vector_size(16)]] = signed char;

// The top bit of each byte.
std::uint64_t bits_of(Bytes bytes) {
#ifdef __SSE2__
  return static_cast<std::uint16_t>(_mm_movemask_epi8(std::bit_cast<__m128i>(bytes)));
#else
  static_assert(std::endian::native == std::endian::little);
  const auto [low, high] = std::bit_cast<std::array<std::uint64_t, 2> >(bytes);
  const auto gather = [](std::uint64_t word) { return (word & 0x8080808080808080U) * 0x0002040810204081U >> 56U; };
  return gather(low) | gather(high) << 8U;
#endif
}

struct Marks {
  std::uint64_t quotes = 0, backslashes = 0, letters = 0, controls = 0;
  Bytes any{};

  explicit Marks(const char* text) {
#pragma GCC unroll 4
    for (std::size_t at = 0; at < kStep; at += sizeof(Bytes)) {
      Bytes bytes;
      std::memcpy(&bytes, text + at, sizeof bytes);
      quotes |= bits_of(bytes == '"') << at;
      backslashes |= bits_of(bytes == '\\') << at;
      letters |= bits_of((bytes == 'n') | (bytes == 't') | (bytes == 'r')) << at;
      controls |= bits_of((bytes & -32) == 0) << at;
      any |= bytes;
    }
  }
};

// Leaves the backslashes that begin an escape: of a row of them, every other one.
std::uint64_t openers_among(std::uint64_t backslashes) {
  if ((backslashes & (backslashes << 1U)) == 0) return backslashes;
  std::uint64_t openers = 0;
  while (backslashes != 0) {
    const std::uint64_t first = backslashes & -backslashes;
    openers |= first;
    backslashes &= ~(first | first << 1U);
  }
  return openers;
}

}  // namespace

std::optional<StringEnd> find_string_end(std::string_view text) {
  std::uint64_t carried = 0;  // 1 if the last step ended in an opener.
  std::uint64_t unusual = 0;
  Bytes any{};
  std::array<char, kStep> last{};  // Its zeros are control characters, which end the search.
  for (std::size_t at = 0;; at += kStep) {
    const char* step = text.data() + at;
    if (text.size() - at < kStep) {
      text.copy(last.data(), kStep, at);
      step = last.data();
    }
    const Marks marks(step);
    const std::uint64_t openers = openers_among(marks.backslashes & ~carried);
    const std::uint64_t escaped = openers << 1U | carried;
    const std::uint64_t stops = (marks.quotes & ~escaped) | marks.controls;
    const std::uint64_t inside = (stops - 1) & ~stops;
    unusual |= escaped & inside & ~(marks.letters | marks.quotes | marks.backslashes);
    any |= marks.any;
    carried = openers >> 63U;
    if (stops == 0) continue;
    if ((marks.controls & (inside + 1)) != 0) return std::nullopt;
    return StringEnd{at + std::countr_zero(stops), unusual == 0, bits_of(any) == 0};
  }
}

}  // namespace kvroute
