#pragma once

#include "registry/nodes.hpp"

namespace kvroute {

// The cards of a /v1/models reply; none if it is not one.
std::vector<Model> read_models(const Json& reply);

}  // namespace kvroute
