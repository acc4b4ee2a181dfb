// What an engine announces of its prefix cache.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kvroute {

// Where KV is kept, quickest first.
enum class Tier : std::uint8_t { gpu, host, storage };
inline constexpr std::size_t kTierCount = 3;
inline std::size_t index_of(Tier tier) { return static_cast<std::size_t>(tier); }

// A ZeroMQ socket's.
struct EventAddress {
  std::string host;  // `*` for the worker's own. Empty for a Unix socket.
  std::uint16_t port = 0;
  std::string path;  // Of a Unix socket.
  bool operator==(const EventAddress&) const = default;
};

struct EventSource {
  EventAddress live;
  std::optional<EventAddress> replay;  // Where the engine repeats batches that were missed.
  bool operator==(const EventSource&) const = default;
};

struct KvEvent {
  enum class Kind : std::uint8_t { stored, removed, cleared };

  Kind kind = Kind::stored;
  Tier tier = Tier::gpu;
  std::uint32_t first = 0, count = 0;  // Its part of the batch's hashes, in the order of the prompt.
  std::uint32_t group = 0;             // A hybrid model has a cache for each group of layers.

  // Of a store.
  bool is_dense = true;  // Its group keeps every block of a prompt.
  std::uint32_t block_tokens = 0;
  std::uint32_t window_tokens = 0;  // Of a group that keeps a sliding window.
  std::optional<std::uint64_t> parent;
  std::uint64_t attempt_id = 0;  // Of the attempt that caused it; 0 if it has none of a router's.
};

// The hashes are the engine's own, and mean nothing on another worker.
struct KvBatch {
  std::vector<KvEvent> events;
  std::vector<std::uint64_t> hashes;

  std::span<const std::uint64_t> hashes_of(const KvEvent& event) const {
    return std::span(hashes).subspan(event.first, event.count);
  }
  void add(KvEvent event, std::span<const std::uint64_t> blocks) {
    event.first = static_cast<std::uint32_t>(hashes.size());
    event.count = static_cast<std::uint32_t>(blocks.size());
    hashes.insert(hashes.end(), blocks.begin(), blocks.end());
    events.push_back(event);
  }
};

// How a worker's feed of events is doing.
struct FeedStatus {
  enum class State : std::uint8_t { off, waiting, live, silent };

  State state = State::off;
  double lag_s = 0;  // Of the last batch, by the worker's clock and ours.
  std::uint64_t events = 0, undecodable = 0;
  std::uint64_t gaps = 0;  // After which all was forgotten.
  std::uint64_t gaps_filled = 0;
  std::uint64_t blocks = 0;  // That the worker is known to hold, as is the next.
  std::uint64_t tokens = 0;
};

}  // namespace kvroute
