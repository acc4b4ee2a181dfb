#include "engine/http/spare_strings.hpp"

#include <array>
#include <bit>
#include <vector>

namespace kvroute::http {
namespace {

constexpr std::size_t kSmallest = 1 << 10;
constexpr std::size_t kLargest = 1 << 20;
constexpr std::size_t kMostBelievedBytes = (512 << 10) - kParserPadding;
constexpr std::size_t kMaxNewBytes = 64 << 10;
constexpr std::size_t kMaxKeptBytes = 16 << 20;

thread_local std::array<std::vector<std::string>, std::bit_width(kLargest) + 1> by_width;  // Of their capacity.
thread_local std::size_t kept_bytes = 0;

}  // namespace

std::string take_spare(std::uint64_t claimed) {
  const std::size_t size = std::min<std::uint64_t>(claimed, kMostBelievedBytes);
  const std::size_t capacity = std::bit_ceil(size + kParserPadding);
  std::string text;
  if (capacity < kSmallest) {
    text.reserve(size + kParserPadding);
  } else if (std::vector<std::string>& spares = by_width.at(std::bit_width(capacity)); spares.empty()) {
    text.reserve(capacity);
  } else {
    text = std::move(spares.back());
    spares.pop_back();
    kept_bytes -= text.capacity();
  }
  text.resize(std::min(size, std::max(text.size(), kMaxNewBytes)));
  return text;
}

void keep_spare(std::string text) {
  const std::size_t capacity = text.capacity();
  if (capacity < kSmallest || capacity > kLargest || kept_bytes + capacity > kMaxKeptBytes) return;
  kept_bytes += capacity;
  by_width.at(std::bit_width(capacity)).push_back(std::move(text));
}

}  // namespace kvroute::http
