#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace kvroute::bench {

inline constexpr std::uint32_t kBlockTokens = 512;
inline constexpr std::size_t kKdnCount = 2;

constexpr std::uint32_t blocks_in(std::uint64_t tokens) {
  return static_cast<std::uint32_t>((tokens + kBlockTokens - 1) / kBlockTokens);
}

// What a trace says of a request's sender. Each may be empty.
struct Origin {
  std::string model, tenant;
  std::optional<std::int32_t> priority;
  std::map<std::string, std::string, std::less<>> headers;  // By their names in lower case.
};

struct TraceRequest {
  double at_s = 0;
  std::uint32_t input_tokens = 0;  // Without its documents.
  std::uint32_t output_tokens = 0;
  std::vector<std::uint64_t> blocks;     // Equal ids mean an equal prefix up to and including that block.
  std::vector<std::uint32_t> documents;  // Knowledge, which goes in front of the prompt.
  std::uint64_t session = 0;             // 0 if it has none.
  bool calls_tool = false;               // Its reply ends with a call of a tool.
  std::vector<std::uint64_t>
      output_blocks;                     // Those after `blocks` that its reply fills, where a later turn shows them.
  std::shared_ptr<const Origin> origin;  // Null if the trace says nothing of it.
};

struct Document {
  enum class Stored : std::uint8_t { absent, text, kv };

  std::uint32_t tokens = 0;  // Whole blocks.
  Stored at[kKdnCount] = {};
};

// One turn of a session. Its blocks are the whole ones alone, and its time is not used.
struct Turn {
  TraceRequest request;
  std::size_t shared_blocks = 0;       // The leading ones that other sessions have too.
  double pause_s = 0;                  // Since the last reply.
  std::vector<std::size_t> subagents;  // The scripts that run, side by side, between that reply and the pause.
};

// A session, as it was recorded.
struct Script {
  std::vector<Turn> turns;  // At least one.
  bool is_subagents = false;
};

struct Workload {
  std::string name;
  std::vector<TraceRequest> requests;  // By time.
  std::vector<Script> scripts;         // In their place, if it is played in a closed loop.
  std::vector<Document> documents;
  std::uint32_t block_tokens = kBlockTokens;

  // With its documents.
  std::uint32_t prompt_tokens(const TraceRequest& request) const;
  // With its reply.
  std::uint64_t longest_request() const;
};

std::string document_id(std::uint32_t document);

}  // namespace kvroute::bench
