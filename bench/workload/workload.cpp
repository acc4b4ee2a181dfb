#include "bench/workload/workload.hpp"

#include <algorithm>

namespace kvroute::bench {

std::uint32_t Workload::prompt_tokens(const TraceRequest& request) const {
  std::uint32_t tokens = request.input_tokens;
  for (const std::uint32_t document : request.documents) tokens += documents[document].tokens;
  return tokens;
}

std::uint64_t Workload::longest_request() const {
  std::uint64_t longest = 0;
  const auto note = [&](const TraceRequest& each) {
    longest = std::max<std::uint64_t>(longest, prompt_tokens(each) + each.output_tokens);
  };
  std::ranges::for_each(requests, note);
  for (const Script& script : scripts) std::ranges::for_each(script.turns, note, &Turn::request);
  return longest;
}

std::string document_id(std::uint32_t document) { return "doc-" + std::to_string(document); }

}  // namespace kvroute::bench
