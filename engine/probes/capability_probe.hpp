#pragma once

#include <vector>

#include "base/url.hpp"

namespace kvroute {

struct CapabilityDraft {
  std::string engine;                  // Such as "vLLM".
  std::string json;                    // Only what the server stated.
  std::vector<std::string> unlearned;  // The compared paths that it did not.
};

// Asks a live vLLM, SGLang or llama.cpp server what it runs. Throws std::runtime_error if it tells nothing.
CapabilityDraft probe_capabilities(const Url& url, const std::string& api_key);

}  // namespace kvroute
