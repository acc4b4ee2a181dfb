#pragma once

#include <string_view>

#include "registry/events/kv_event.hpp"

namespace kvroute {

inline constexpr std::size_t kMaxEventMessageBytes = 16 << 20;
inline constexpr std::size_t kMaxHashesInBatch = 1 << 20;

struct PublishedBatch : KvBatch {
  double sent_at = 0;  // In Unix seconds, by the engine's clock.
  std::optional<std::uint32_t> rank;
};

// Reads a batch of vLLM's or SGLang's, whose events are arrays or maps. Unknown events and fields are passed over.
// Returns false if it is malformed or too large. `out` is overwritten, and keeps its memory.
bool decode_events(std::string_view payload, PublishedBatch& out);

}  // namespace kvroute
