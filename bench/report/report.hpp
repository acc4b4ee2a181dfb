#pragma once

#include <memory>

#include "base/json.hpp"
#include "bench/report/summary.hpp"

namespace kvroute::bench {

// Strategies side by side in one setting.
struct Comparison {
  struct AtLoad {
    double load;  // In a closed loop, the users.
    std::vector<Summary> results;
  };

  std::string title;
  std::string setting_json;
  std::vector<Summary> results;
  std::vector<Summary> bounds;  // References that no router can run.
  std::vector<AtLoad> curve;    // Empty unless it was asked for.
};

// One comparison, or one for each point of a sweep.
struct Report {
  bool simulated = true;
  std::vector<Comparison> comparisons;
};

// A table's headings, then its rows: the results from the most turns a second or else the lowest mean time to first
// token, then the bounds.
std::vector<std::vector<std::string>> table_cells(const Comparison& comparison);

std::string report_text(const Report& report);
// Decision times differ from run to run, so they are there only `with_timing`.
std::string report_json(const Report& report, bool with_timing);
// One file, with no scripts and no outside requests.
std::string report_html(const Report& report);

}  // namespace kvroute::bench
