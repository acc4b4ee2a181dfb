#pragma once

#include "engine/request/long_texts.hpp"
#include "engine/request/request_json.hpp"

namespace kvroute {

// The parts of a body that decide what an engine can reuse.
struct PromptParts {
  std::optional<simdjson::dom::element> system, messages, prompt, tools;
  std::uint64_t seed = 0;
};

// Escapes, spacing and the order of keys make no difference. The parts are from `texts.rest()`.
Prompt hash_prompt(const PromptParts& parts, LongTexts& texts, std::uint32_t block_bytes);

}  // namespace kvroute
