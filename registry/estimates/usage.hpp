#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace kvroute {

// The APIs that engines speak. One engine may report usage truly on one and not on another.
enum class Api : std::uint8_t { chat, completions, responses, messages, generate, other };
inline constexpr std::size_t kApiCount = 6;

// How a reply ended. The values are the ABI's KVR_ENDING_ ones.
enum class Ending : std::uint8_t { other, tool_call };

// What a worker said of one request. Many say nothing, and some say what is not so.
struct Usage {
  std::optional<std::uint32_t> prompt_tokens;  // The cached ones included.
  std::optional<std::uint32_t> cached_tokens;
  std::optional<std::uint32_t> output_tokens;
  std::optional<double> prefill_s;  // By the engine's own clock, as is the next.
  std::optional<double> queue_s;
  std::uint32_t token_events = 0;  // Of a stream, by our own count.
  Ending ending = Ending::other;
  // Whether its tokens came one for each step, at the worker's pace: it had one reply, and no client held that up.
  bool counts_steps = true;
};

}  // namespace kvroute
