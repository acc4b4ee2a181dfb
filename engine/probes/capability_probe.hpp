// Asks a live vLLM, SGLang or llama.cpp server what it runs.
#pragma once

#include <vector>

#include "engine/http/client.hpp"
#include "registry/nodes/weights_epoch.hpp"

namespace kvroute {

// Calls one of the server's routes: with POST if there is a body.
using AskEngine = std::function<io::Task<http::Fetched>(std::string route, std::string body)>;

struct CapabilityDraft {
  std::string problem;                 // If set, the server has named no model.
  bool may_be_incomplete = false;      // Some call got no answer.
  std::string engine;                  // Such as "vLLM".
  std::string json;                    // Only what the server stated.
  std::vector<std::string> unlearned;  // The compared paths that it did not.
  EngineTraits traits;                 // Its `model` and `stated`.
};

io::Task<CapabilityDraft> probe_capabilities(const AskEngine& ask);

}  // namespace kvroute
