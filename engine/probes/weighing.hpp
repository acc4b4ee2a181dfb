// Takes a weights signature from a live server.
#pragma once

#include "engine/probes/capability_probe.hpp"

namespace kvroute {

struct WeighedModel {
  std::string name;  // A base model or an adapter, as a request names it; empty for the server's only one.
  bool has_slots = false;
};

struct Weighing {
  std::optional<WeightsSignature> signature;
  std::string problem;  // Why there is none. It completes "the server ...".
  unsigned status = 0;  // Of the answer that had the problem; 0 if none came.
};

// It asks everything twice, to learn the server's noise.
io::Task<Weighing> measure_weights(const AskEngine& ask, WeighedModel model);
// Asks once for each of these prompts.
io::Task<Weighing> ask_prompts(const AskEngine& ask, WeighedModel model, std::span<const std::string_view> prompts);

}  // namespace kvroute
