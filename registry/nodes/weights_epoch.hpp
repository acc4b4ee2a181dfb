// What is known of the weights that a worker runs. They change under a running server, so all of it belongs to an
// epoch, which ends at any sign of a change. Until the next is measured, the worker serves and moves nothing.
#pragma once

#include <memory>

#include "base/time.hpp"
#include "fingerprint/weights.hpp"

namespace kvroute {

// Two fields of EngineTraits::stated, beside the compared paths: where the weights were loaded from, and their label.
inline constexpr std::string_view kModelPath = "model.path", kWeightVersion = "model.weight_version";
// The label of weights that nobody has labelled, on both vLLM and SGLang.
inline constexpr std::string_view kUnlabelled = "default";

struct WeighedAdapter {
  std::string root;
  std::optional<WeightsSignature> weights;
};

// What an engine has shown of itself in one epoch.
struct EngineTraits {
  std::string model;  // The one that was asked about; empty if it lists none.
  std::map<std::string, std::string, std::less<>> stated;
  bool has_slots = false;  // As llama.cpp has.
  bool was_weighed = false;
  bool has_refused_weighing = false;        // With an error, which may not last.
  std::optional<WeightsSignature> weights;  // Nothing if it was not weighed, or gives no log-probabilities.
  std::vector<WeightsSignature> former;     // Other weights that it has had since it started, the oldest first.
  bool has_new_weights = false;             // As WeightsEpoch's, as is the next.
  std::uint32_t rounds = 0;
  std::map<std::string, WeighedAdapter, std::less<>> adapters;
  std::string engine_id;  // Mooncake's.
  std::uint64_t key = 0;  // Equal for traits that the gate cannot tell apart.

  // Empty if it states none.
  std::string_view version() const {
    const auto found = stated.find(kWeightVersion);
    return found == stated.end() ? std::string_view() : found->second;
  }
};

// An engine's own page on its weights.
struct VersionPage {
  std::string_view route;  // Empty if it has none.
  std::string version, path;
  bool operator==(const VersionPage&) const = default;
};

struct WeightsEpoch {
  std::uint32_t number = 0;
  std::shared_ptr<const EngineTraits> traits;    // Null until they are known in this epoch.
  std::shared_ptr<const EngineTraits> previous;  // The last that were known since its engine started.
  std::uint32_t changes = 0;                     // The epochs that have ended with new weights for certain.
  bool has_new_weights = false;                  // One has since its engine started.
  // The updates that its metrics have shown. One may have many steps, and lasts until a health check sees none.
  std::uint32_t rounds = 0;
  bool is_in_round = false;
  bool was_declared_anew = false;  // So the updates that its first metrics show are part of what it was declared to be.
  VersionPage page;
  std::optional<double> updates, aborts;  // As its metrics count them.
  Time unchanged_at;                      // When it was last asked for its page, and showed no change.

  // The weights may have changed.
  void end() {
    ++number;
    if (traits) previous = std::move(traits);
    traits = nullptr;
  }
  void end_with_new_weights() {
    end();
    ++changes;
    has_new_weights = true;
  }
  void end_with_restart() { *this = {.number = number + 1, .changes = changes}; }
  void end_with_declaration() {
    end_with_restart();
    was_declared_anew = true;
  }
  // There is nothing to learn from measuring a worker again that cannot be weighed.
  void doubt() {
    if (!traits || traits->weights) end();
  }
};

}  // namespace kvroute
