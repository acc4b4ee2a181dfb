#pragma once

#include <zmq.hpp>

#include "registry/events/kv_event.hpp"

namespace kvroute::bench {

// In vLLM's encoding, with made-up token ids.
std::string encode_events(const KvBatch& batch, double unix_s);

// Publishes one worker's KV events on a free loopback port.
class EventPublisher {
 public:
  explicit EventPublisher(zmq::context_t& context);

  void send(const KvBatch& batch);
  // What vLLM would answer at /kv_event_sources.
  std::string listing() const;

 private:
  zmq::socket_t socket_;
  std::uint64_t next_ = 0;
};

}  // namespace kvroute::bench
