#pragma once

#include <string>

namespace kvroute {

// A strategy as an operator names it.
struct StrategyChoice {
  std::string name = "least_delay";
  std::string config_json = "{}";

  bool operator==(const StrategyChoice&) const = default;
};

}  // namespace kvroute
