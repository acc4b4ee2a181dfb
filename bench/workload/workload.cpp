#include "bench/workload/workload.hpp"

namespace kvroute::bench {

std::uint32_t Workload::prompt_tokens(const TraceRequest& request) const {
  std::uint32_t tokens = request.input_tokens;
  for (const std::uint32_t document : request.documents) tokens += documents[document].tokens;
  return tokens;
}

std::string document_id(std::uint32_t document) { return "doc-" + std::to_string(document); }

}  // namespace kvroute::bench
