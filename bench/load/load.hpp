// The two ends of a proxy under test.
#pragma once

#include <string>

#include "base/url.hpp"

namespace kvroute::bench {

struct Load {
  Url url;
  std::size_t bytes = 1024;  // Of each body.
  std::size_t turns = 1;     // Messages after the system prompt.
  std::string
      agent;  // "chat", "responses" or "messages" for a coding agent's request in that API; `turns` are tool calls.
  bool ascii = false;  // Escapes what is not, as Python does by default.
  std::size_t requests = 1000;
  std::size_t connections = 16;
  std::size_t chunks = 0;   // Of each reply; 0 for one that is not streamed.
  std::size_t gap_us = 0;   // Between two chunks.
  std::size_t pace_us = 0;  // Between a connection's requests.
  std::size_t keys = 0;
  bool hold = false;  // Leave each stream open after its first chunk, until a stop signal.
};

// Serves as `count` workers that cost next to nothing, until a stop signal. Prints their ports first. The driver's
// headers say how to stream. For a proxy that drops them, the chunks and the gap of `streams` stand in.
void run_backend(std::size_t count, const Load& streams);

// Sends prompts that nobody has seen before, and prints what came of them as JSON. False if any failed.
bool drive(const Load& load);

}  // namespace kvroute::bench
