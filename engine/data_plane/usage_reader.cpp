#include "engine/data_plane/usage_reader.hpp"

#include <charconv>

namespace kvroute {
namespace {

// Engines put usage last, but for their timings, or a Proxy's trailer.
constexpr std::size_t kTailBytes = 2048;

enum Key : std::size_t { prompt, cached, completion, input, cache_read, output, prompt_n, cache_n, predicted_n };
constexpr auto kKeys =
    std::to_array<std::string_view>({"prompt_tokens", "cached_tokens", "completion_tokens", "input_tokens",
                                     "cache_read_input_tokens", "output_tokens", "prompt_n", "cache_n", "predicted_n"});

// The last count under each key. In a model's own text the quotes would be escaped, so that cannot match.
std::array<std::optional<std::uint32_t>, kKeys.size()> last_counts(std::string_view text) {
  std::array<std::optional<std::uint32_t>, kKeys.size()> counts;
  // Every key has an underscore, and little else has.
  for (std::size_t at = text.find('_'); at != std::string_view::npos; at = text.find('_', at)) {
    const std::size_t open = text.rfind('"', at);
    at = text.find('"', at);
    if (at == std::string_view::npos) break;
    if (open == std::string_view::npos || (open != 0 && text[open - 1] == '\\')) continue;
    const auto* key = std::ranges::find(kKeys, text.substr(open + 1, at - open - 1));
    if (key == kKeys.end()) continue;
    const std::size_t digits = std::min(text.find_first_not_of(": \t\r\n", at + 1), text.size());
    std::uint32_t count = 0;
    const bool is_count = std::from_chars(text.begin() + digits, text.end(), count).ec == std::errc();
    counts.at(key - kKeys.begin()) = is_count ? std::optional(count) : std::nullopt;
  }
  return counts;
}

}  // namespace

void UsageReader::take(std::string_view piece) {
  if (piece.size() >= kTailBytes) {
    tail_ = piece.substr(piece.size() - kTailBytes);
    return;
  }
  if (tail_.size() + piece.size() > std::max(tail_.capacity(), kTailBytes))
    tail_.erase(0, tail_.size() + piece.size() - kTailBytes);
  tail_ += piece;
}

Usage UsageReader::usage() const {
  const auto count = last_counts(tail_);
  if (count[prompt]) return {count[prompt], count[cached], count[completion]};
  // The Responses API counts cached tokens within the input, and the Messages API beside it.
  if (count[input]) {
    return {*count[input] + count[cache_read].value_or(0), count[cache_read] ? count[cache_read] : count[cached],
            count[output]};
  }
  // llama.cpp ends every stream with its timings, asked or not.
  if (!count[prompt_n] || !count[cache_n]) return {};
  return {*count[prompt_n] + *count[cache_n], count[cache_n], count[predicted_n]};
}

// JSON cannot hold a raw line break, so a model that writes these words does not match.
bool UsageReader::at_end_of_events() const {
  return tail_.ends_with("data: [DONE]\n\n") || tail_.ends_with("data: [DONE]\r\n\r\n");
}

}  // namespace kvroute
