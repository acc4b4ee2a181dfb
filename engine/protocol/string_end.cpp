// Looks at 64 bytes at a time, as one bit for each, so that an escape costs no branch.
#include "engine/protocol/string_end.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace kvroute {
namespace {

constexpr std::size_t kStep = 64;

struct Marks {
  std::uint64_t quotes = 0, backslashes = 0, letters = 0, controls = 0, beyond_ascii = 0;
};

Marks portable_marks(const char* text) {
  static_assert(std::endian::native == std::endian::little);
  using Bytes [[gnu::vector_size(8)]] = signed char;
  // The top bit of each byte.
  const auto bits = [](Bytes bytes) {
    return (std::bit_cast<std::uint64_t>(bytes) & 0x8080808080808080U) * 0x0002040810204081U >> 56U;
  };
  Marks marks;
  for (std::size_t at = 0; at < kStep; at += sizeof(Bytes)) {
    Bytes bytes;
    std::memcpy(&bytes, text + at, sizeof bytes);
    marks.quotes |= bits(bytes == '"') << at;
    marks.backslashes |= bits(bytes == '\\') << at;
    marks.letters |= bits((bytes == 'n') | (bytes == 't') | (bytes == 'r')) << at;
    marks.controls |= bits((bytes & -32) == 0) << at;
    marks.beyond_ascii |= bits(bytes) << at;
  }
  return marks;
}

#ifdef __x86_64__
using Wide [[gnu::vector_size(32)]] = signed char;

[[gnu::target("avx2")]] std::uint64_t top_bits(Wide low, Wide high) {
  return static_cast<std::uint32_t>(_mm256_movemask_epi8(reinterpret_cast<__m256i>(low))) |
         static_cast<std::uint64_t>(_mm256_movemask_epi8(reinterpret_cast<__m256i>(high))) << 32U;
}

// No two of n, r and t end in the same four bits, so one table look-up finds them all.
[[gnu::target("avx2")]] Wide are_letters(Wide bytes) {
  const __m256i table =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(1, 0, 'r', 0, 't', 0, 0, 0, 0, 0, 0, 0, 0, 0, 'n', 0));
  return reinterpret_cast<Wide>(_mm256_shuffle_epi8(table, reinterpret_cast<__m256i>(bytes))) == bytes;
}

[[gnu::target("avx2")]] Marks avx2_marks(const char* text) {
  Wide a, b;
  std::memcpy(&a, text, sizeof a);
  std::memcpy(&b, text + sizeof a, sizeof b);
  return {top_bits(a == '"', b == '"'), top_bits(a == '\\', b == '\\'), top_bits(are_letters(a), are_letters(b)),
          top_bits((a & -32) == 0, (b & -32) == 0), top_bits(a, b)};
}
#endif

// Leaves the backslashes that begin an escape: of a row of them, the first and then every other one. Adding a row's
// first bit to the row clears it, which picks out the rows that begin at an even place.
std::uint64_t openers_among(std::uint64_t backslashes) {
  constexpr std::uint64_t kEven = 0x5555555555555555U;
  const std::uint64_t firsts = backslashes & ~(backslashes << 1U);
  const std::uint64_t in_odd_rows = (backslashes + (firsts & kEven)) & backslashes;
  return (backslashes & kEven) ^ in_odd_rows;
}

// With kToUnusual, the letter of an unusual escape counts as the end.
template <Marks (*kMarksOf)(const char*), bool kToUnusual>
[[gnu::always_inline]] inline std::optional<StringEnd> search(std::string_view text) {
  std::uint64_t carried = 0;  // 1 if the last step ended in an opener.
  std::uint64_t unusual = 0, beyond_ascii = 0;
  std::array<char, kStep> last{};  // Its zeros are control characters, which end the search.
  for (std::size_t at = 0;; at += kStep) {
    const char* step = text.data() + at;
    if (text.size() - at < kStep) [[unlikely]] {
      text.copy(last.data(), kStep, at);
      step = last.data();
    }
    const Marks marks = kMarksOf(step);
    const std::uint64_t openers = openers_among(marks.backslashes & ~carried);
    const std::uint64_t escaped = openers << 1U | carried;
    const std::uint64_t odd = escaped & ~(marks.letters | marks.quotes | marks.backslashes);
    const std::uint64_t stops = (marks.quotes & ~escaped) | marks.controls | (kToUnusual ? odd : 0);
    carried = openers >> 63U;
    if (stops == 0) [[likely]] {
      unusual |= odd;
      beyond_ascii |= marks.beyond_ascii;
      continue;
    }
    const std::uint64_t inside = (stops - 1) & ~stops;
    if ((marks.controls & (inside + 1)) != 0) return std::nullopt;
    return StringEnd{at + std::countr_zero(stops), (unusual | (odd & inside)) == 0,
                     (beyond_ascii | (marks.beyond_ascii & inside)) == 0};
  }
}

#ifdef __x86_64__
template <bool kToUnusual>
[[gnu::target("avx2,bmi"), gnu::flatten]] std::optional<StringEnd> search_with_avx2(std::string_view text) {
  return search<avx2_marks, kToUnusual>(text);
}
#endif

template <bool kToUnusual>
std::optional<StringEnd> quickest_search(std::string_view text) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") != 0 && __builtin_cpu_supports("bmi") != 0)
    return search_with_avx2<kToUnusual>(text);
#endif
  return search<portable_marks, kToUnusual>(text);
}

}  // namespace

std::optional<StringEnd> find_string_end(std::string_view text) { return quickest_search<false>(text); }
std::optional<StringEnd> find_string_end_portably(std::string_view text) { return search<portable_marks, false>(text); }

std::size_t standard_length(std::string_view text) {
  const std::size_t stop = quickest_search<true>(text).value().size;
  return text[stop] == '"' ? stop : stop - 1;
}

}  // namespace kvroute
