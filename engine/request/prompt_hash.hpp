#pragma once

#include "engine/request/request_json.hpp"

namespace kvroute {

// The parts of a body that decide what an engine can reuse.
struct PromptParts {
  std::optional<simdjson::dom::element> system, messages, prompt, tools;
  std::uint64_t seed = 0;
};

// Hashes the decoded content, so escapes, spacing and the order of keys make no difference.
Prompt hash_prompt(const PromptParts& parts, std::uint32_t block_bytes);

}  // namespace kvroute
