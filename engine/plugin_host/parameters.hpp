#pragma once

#include <string>
#include <vector>

#include "engine/plugin_host/library.hpp"

namespace kvroute {

// A strategy's config, checked against what its plugin declares. One number and one text per parameter.
struct ParameterValues {
  std::vector<double> numbers;
  std::vector<std::string> texts;
};

// Throws InputError, naming the parameter.
ParameterValues check_parameters(const Library& library, const std::string& config_json);

}  // namespace kvroute
