#pragma once

#include <string>
#include <vector>

namespace kvroute {

inline constexpr std::size_t kMaxStages = 16;

struct StageChoice {
  std::string name;
  std::string config_json = "{}";
  bool refuses_on_fault = false;

  bool operator==(const StageChoice&) const = default;
};

// A strategy as an operator names it.
struct StrategyChoice {
  std::string name = "least_delay";
  std::string config_json = "{}";
  std::vector<StageChoice> with;

  // Such as "least_delay+reserve".
  std::string full_name() const {
    std::string full = name;
    for (const StageChoice& stage : with) full += "+" + stage.name;
    return full;
  }
  bool operator==(const StrategyChoice&) const = default;
};

}  // namespace kvroute
