// Between a workload's blocks and text on the wire.
#pragma once

#include <string>
#include <string_view>

#include "bench/workload/workload.hpp"

namespace kvroute::bench {

// A space and a common word of three letters, which real tokenizers also take as one token.
inline constexpr std::size_t kBytesPerToken = 4;

// Tells a simulated worker to end its reply as one that calls a tool.
inline constexpr std::string_view kToolCallHeader = "x-simulated-tool-call";

// Equal blocks give equal text.
std::string prompt_text(const TraceRequest& request, std::uint32_t block_tokens);
// One byte short of its tokens, which the line feed that follows it makes up.
std::string document_text(const Workload& workload, std::uint32_t document);
// The chained block ids that a simulated worker sees in `text`.
std::vector<std::uint64_t> blocks_of_text(std::string_view text, std::uint32_t block_tokens);

std::vector<std::uint32_t> token_ids(std::string_view text);

}  // namespace kvroute::bench
