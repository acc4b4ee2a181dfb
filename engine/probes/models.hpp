#pragma once

#include "registry/nodes/nodes.hpp"

namespace kvroute {

// The cards of a /v1/models reply; none if it is not one.
std::vector<Model> read_models(const Json& reply);

// What a worker serves, going by its cards. If the operator has `declared` its models, they only add details
// to those. `serves_adapters` is whether its metrics say so, and `served_name` is as in EngineSetup.
ModelList make_model_list(std::vector<Model> listed, const std::vector<std::string>& declared, bool serves_adapters,
                          const std::string& served_name);

}  // namespace kvroute
