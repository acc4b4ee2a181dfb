#pragma once

#include <optional>
#include <string>
#include <vector>

namespace kvroute {

inline constexpr std::size_t kMaxStages = 16;

struct StageChoice {
  std::string name;
  std::string config_json = "{}";
  std::optional<bool> refuses_on_fault;  // Unless it is stated, a stage that filters does.
  bool is_inherited = false;             // From a wider strategy. It then runs only if it filters.

  bool operator==(const StageChoice&) const = default;
};

// A strategy as an operator names it.
struct StrategyChoice {
  std::string name = "least_delay";
  std::string config_json = "{}";
  std::vector<StageChoice> with;
  bool states_stages = false;  // Even as an empty list.

  // Such as "least_delay+reserve".
  std::string full_name() const {
    std::string full = name;
    for (const StageChoice& stage : with) full += "+" + stage.name;
    return full;
  }
  bool operator==(const StrategyChoice&) const = default;
};

}  // namespace kvroute
