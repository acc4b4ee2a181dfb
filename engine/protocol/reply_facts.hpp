#pragma once

#include <string>
#include <vector>

#include "registry/estimates/usage.hpp"

namespace kvroute {

// What a worker's reply has said so far, beside its content.
struct ReplyFacts {
  Usage usage;
  std::string response_id;              // Of a response that can be continued, as is the next.
  std::uint64_t next_sequence = 0;      // The number of the stream's next event.
  std::vector<std::string> object_ids;  // Of the file or job that it describes, and of those that a job has made.
  bool lacks_knowledge = false;         // A CacheRoute Proxy has answered without it, since its KDN has failed.
};

}  // namespace kvroute
