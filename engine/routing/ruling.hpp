// What the gate is told, and what it answers.
#pragma once

#include <algorithm>

#include "fingerprint/compare.hpp"
#include "fingerprint/weights.hpp"

namespace kvroute {

// Whether `ignored` is `path` or its section.
inline bool covers(std::string_view ignored, std::string_view path) {
  return ignored == path || ignored == path.substr(0, path.find('.'));
}

struct GatePolicy {
  bool deny_unknown = false;
  std::vector<std::string> ignore;  // Compared paths, or whole sections, that the operator declares harmless.
  bool measures_weights = true;
  std::optional<double> weights_tolerance;  // Unless it is stated, it follows the two workers' noise.
  bool guards_resumes = false;              // Any worker may be asked to resume another's stream.

  bool ignores(std::string_view path) const {
    return std::ranges::any_of(ignore, [path](const std::string& ignored) { return covers(ignored, path); });
  }
  bool operator==(const GatePolicy&) const = default;
};

struct Ruling {
  Compatibility verdict = Compatibility::unknown;
  bool allowed = false;
  std::string reason;
  Comparison comparison;                 // Untouched by the policy.
  std::vector<std::string_view> fields;  // Those that the verdict rests on.
};

}  // namespace kvroute
