#pragma once

#include <zmq.hpp>

#include "registry/events/kv_event.hpp"

namespace kvroute::bench {

// A prompt, and the ids of its blocks.
struct BlockTexts {
  std::span<const std::uint64_t> blocks;
  std::string_view text;
};

// In vLLM's encoding. The token ids are those of `prompts`, and 0 beyond their ends.
std::string encode_events(const KvBatch& batch, std::span<const BlockTexts> prompts, double unix_s);

// Publishes one worker's KV events on a free loopback port.
class EventPublisher {
 public:
  explicit EventPublisher(zmq::context_t& context);

  void send(const KvBatch& batch, std::span<const BlockTexts> prompts);
  // What vLLM would answer at /kv_event_sources.
  std::string listing() const;

 private:
  zmq::socket_t socket_;
  std::uint64_t next_ = 0;
};

}  // namespace kvroute::bench
