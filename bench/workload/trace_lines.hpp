#pragma once

#include <unordered_map>

#include "bench/workload/trace_fields.hpp"

namespace kvroute::bench {

// Stands in where a trace does not say how long its replies took.
inline constexpr double kAssumedTokenS = 0.03;

// Reads the lines of Mooncake's format in their order, with the sessions of AIPerf's variant: there a turn has a
// `delay` after the last reply in place of a `timestamp`, and may state only what it adds. For this folder alone.
class TraceLines {
 public:
  explicit TraceLines(std::uint32_t block_tokens) : block_tokens_(block_tokens) {}

  // Its time is left in milliseconds.
  TraceRequest read(dom::object line);
  bool has_delays() const { return has_delays_; }

 private:
  struct Conversation {
    double ended_ms = 0;
    std::uint64_t tokens = 0;           // With the last reply.
    std::vector<std::uint64_t> blocks;  // The whole ones of the last prompt.
  };

  void read_blocks(dom::object line, TraceRequest& request) const;
  void continue_conversation(dom::object line, const Conversation& so_far, TraceRequest& request);
  void fill_with_own_blocks(TraceRequest& request);

  std::uint32_t block_tokens_;
  std::unordered_map<std::uint64_t, Conversation> conversations_;
  std::uint64_t own_blocks_ = 0;
  bool has_delays_ = false;
};

}  // namespace kvroute::bench
