// Whether two workers run the same weights, by all that they have shown. Transfers and resumed streams both ask.
#pragma once

#include "engine/gate/ruling.hpp"
#include "registry/nodes/weights_epoch.hpp"

namespace kvroute {

inline constexpr std::string_view kWeightsField = "weights", kAdaptersField = "adapters";

// Of their base models. It is compatible only if both have a signature, and incompatible with one field and a reason.
Ruling compare_weights(const EngineTraits& a, const EngineTraits& b, const GatePolicy& policy);
// Where both can be weighed, both must have been for this adapter too, and agree.
bool may_share_adapter(const EngineTraits& a, const EngineTraits& b, std::string_view adapter,
                       const GatePolicy& policy);

}  // namespace kvroute
