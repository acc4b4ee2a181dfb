#include "engine/data_plane/usage_reader.hpp"

#include <charconv>

namespace kvroute {
namespace {

// Engines put usage last, but for their timings, or a Proxy's trailer.
constexpr std::size_t kTailBytes = 2048;

// The last count under `key`. In a model's own text the quotes would be escaped, so that cannot match.
std::optional<std::uint32_t> last_count(std::string_view text, std::string_view quoted_key) {
  const std::size_t key = text.rfind(quoted_key);
  if (key == std::string_view::npos || (key != 0 && text[key - 1] == '\\')) return std::nullopt;
  const std::size_t digits = text.find_first_not_of(": \t\r\n", key + quoted_key.size());
  std::uint32_t count = 0;
  if (digits == std::string_view::npos || std::from_chars(text.begin() + digits, text.end(), count).ec != std::errc())
    return std::nullopt;
  return count;
}

}  // namespace

void UsageReader::take(std::string_view piece) {
  if (piece.size() >= kTailBytes) {
    tail_ = piece.substr(piece.size() - kTailBytes);
    return;
  }
  if (tail_.size() >= 2 * kTailBytes) tail_.erase(0, tail_.size() - kTailBytes);
  tail_ += piece;
}

Usage UsageReader::usage() const {
  const auto count = [this](std::string_view key) { return last_count(tail_, key); };
  if (const auto prompt = count(R"("prompt_tokens")"))
    return {prompt, count(R"("cached_tokens")"), count(R"("completion_tokens")")};
  // The Responses API counts cached tokens within the input, and the Messages API beside it.
  if (const auto input = count(R"("input_tokens")")) {
    const auto beside = count(R"("cache_read_input_tokens")");
    return {*input + beside.value_or(0), beside ? beside : count(R"("cached_tokens")"), count(R"("output_tokens")")};
  }
  // llama.cpp ends every stream with its timings, asked or not.
  const auto computed = count(R"("prompt_n")");
  const auto cached = count(R"("cache_n")");
  return computed && cached ? Usage{*computed + *cached, cached, count(R"("predicted_n")")} : Usage{};
}

// JSON cannot hold a raw line break, so a model that writes these words does not match.
bool UsageReader::at_end_of_events() const {
  return tail_.ends_with("data: [DONE]\n\n") || tail_.ends_with("data: [DONE]\r\n\r\n");
}

}  // namespace kvroute
