#pragma once

#include "bench/workload/trace_lines.hpp"

namespace kvroute::bench {

// Finds the sessions in a recording, or any trace in Mooncake's format. For this folder alone.
class RecordedSessions {
 public:
  explicit RecordedSessions(std::uint32_t block_tokens) : block_tokens_(block_tokens) {}

  void add(dom::object line);
  // Requests that name no session continue the one whose last prompt they begin with.
  void add_scripts_to(Workload& workload);

 private:
  struct Line {
    TraceRequest request;
    double took_s;
  };

  std::uint32_t block_tokens_;
  TraceLines reader_{block_tokens_};
  std::vector<Line> lines_;
};

}  // namespace kvroute::bench
