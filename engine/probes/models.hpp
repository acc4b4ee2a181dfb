#pragma once

#include "registry/nodes/nodes.hpp"

namespace kvroute {

// The cards of a /v1/models reply; none if it is not one.
std::vector<Model> read_models(const Json& reply);

// What a worker serves, going by such a reply. If the operator has `declared` its models, the reply only adds details
// to those. `serves_adapters` is whether its metrics say so.
ModelList read_model_list(const Json& reply, const std::vector<std::string>& declared, bool serves_adapters);

}  // namespace kvroute
