#pragma once

#include <string>
#include <vector>

#include "values.hpp"

namespace script {

// One call of parameter(name, default, options). Its value is the default, until a config has given another.
struct Parameter {
  std::string name, description;
  std::uint32_t type = KVR_PARAM_NUMBER;
  double min = 0, max = 0;
  double number = 0;
  std::string text;
};

struct Parameters {
  std::vector<Parameter> all;
  bool is_open = true;  // To further declarations.
};

// Adds the global function `parameter`, which declares one and returns its value. `parameters` must outlive the state.
void add_parameter_function(lua_State* lua, Parameters& parameters);

}  // namespace script
