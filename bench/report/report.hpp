#pragma once

#include <memory>

#include "base/json.hpp"
#include "bench/report/summary.hpp"

namespace kvroute::bench {

// Strategies side by side in one setting.
struct Comparison {
  struct AtLoad {
    double load;  // In a closed loop, the users; in an answer, the workers.
    std::vector<Summary> results;
  };

  std::string title;
  double workers = 0;
  std::string setting_json;
  std::vector<Summary> results;
  std::vector<Summary> bounds;  // References that no router can run.
  std::vector<AtLoad> curve;    // Empty unless it was asked for.
};

// One comparison, or one for each point of a sweep.
struct Report {
  bool simulated = true;
  std::vector<Comparison> comparisons;
  // Of a report that answers one question: a sentence, and the members of a JSON object. Its rows keep their order.
  std::string answer;
  std::string answer_json;
};

// A table's headings, then its rows: the results, each with its tenants, and then the bounds.
std::vector<std::vector<std::string>> table_cells(const Report& report, const Comparison& comparison);
// What each heading of that table means.
std::vector<std::pair<std::string_view, std::string_view>> table_terms(const std::vector<std::string>& headings);

std::string report_text(const Report& report);
// Decision times differ from run to run, so they are there only `with_timing`.
std::string report_json(const Report& report, bool with_timing);
// One file, with no scripts and no outside requests.
std::string report_html(const Report& report);

}  // namespace kvroute::bench
