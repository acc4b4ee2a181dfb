// What the gate answers.
#pragma once

#include "engine/request/settings.hpp"
#include "fingerprint/compare.hpp"
#include "fingerprint/weights.hpp"

namespace kvroute {

struct Ruling {
  Compatibility verdict = Compatibility::unknown;
  bool allowed = false;
  std::string reason;
  Comparison comparison;                 // Untouched by the policy.
  std::vector<std::string_view> fields;  // Those that the verdict rests on.
};

}  // namespace kvroute
