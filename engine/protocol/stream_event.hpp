// One event of a stream, as an EventReader gets it. For engine/protocol alone.
#pragma once

#include "engine/protocol/json_body.hpp"
#include "engine/protocol/stream_decoder.hpp"

namespace kvroute {

// It lasts only for the call.
struct StreamEvent {
  std::string_view text;  // As the client is to get it.
  std::string_view data;  // As the worker has sent it.
  std::string_view type;  // Its name, or else its data's `type`.
  JsonValue root;         // Absent unless the data is a JSON object.
  bool has_data = false;
  bool is_done = false;                // It is [DONE].
  bool hides_usage = false;            // `text` has null in the place of the data's usage.
  std::uint64_t next_sequence = 0;     // As in ReplyFacts.
  const StreamError* error = nullptr;  // Null until the stream has reported one.
};

}  // namespace kvroute
