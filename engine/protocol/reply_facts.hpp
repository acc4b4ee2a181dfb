#pragma once

#include <string>
#include <vector>

#include "registry/estimates/usage.hpp"

namespace kvroute {

// Whether an engine says that it has ended a reply before the model did.
enum class Cut : std::uint8_t {
  none,
  unexplained,  // It gives no reason for the end. The Messages API has no word for an abort, so that is vLLM's way.
  aborted,
  failed,
};

// What a worker's reply has said so far, beside its content.
struct ReplyFacts {
  Usage usage;
  bool is_sum = false;            // The counts are those of all of its parts.
  std::optional<double> audio_s;  // That it has listened to.
  Cut cut = Cut::none;
  // A bit for each choice. One that has had a null finish reason is from a server that gives one at the end.
  std::uint64_t begun_choices = 0, finished_choices = 0;
  std::string response_id;              // Of a response that can be continued, or of a reply that was aborted.
  std::uint64_t next_sequence = 0;      // The number of the stream's next event.
  std::vector<std::string> object_ids;  // Of the file or job that it describes, and of those that a job has made.
  std::string weights_version;          // As SGLang gives it, except in the streams of other APIs than its own.
  bool lacks_knowledge = false;         // A CacheRoute Proxy has answered without it, since its KDN has failed.
};

// The counts of a reply that has several parts, each with counts of its own. `part` takes the place of `before`.
inline void add_counts(Usage& total, const Usage& part, const Usage& before = {}) {
  for (const auto count : {&Usage::prompt_tokens, &Usage::cached_tokens, &Usage::output_tokens}) {
    if (part.*count) total.*count = (total.*count).value_or(0) + *(part.*count) - (before.*count).value_or(0);
  }
}

}  // namespace kvroute
