#pragma once

#include <memory>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "bench/report/objective.hpp"

namespace kvroute::bench {

template <class Number>
Json or_null(std::optional<Number> value) {
  return value ? Json(*value) : Json();
}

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

  // Of one that answers how many workers are needed. Its rows keep their order, and its curve has each seed's figures.
  std::vector<Objective> goals;
  std::string answer, certainty;  // In sentences.
};

// One comparison, or one for each point of a sweep.
struct Report {
  bool simulated = true;
  std::vector<Comparison> comparisons;
  std::string answer_json;  // The members of a JSON object, if it says how many workers are needed.
  // If it does so for several profiles: a sentence, and a table with its headings.
  std::string choice;
  std::vector<std::vector<std::string>> offers;
};

// A table's headings, then its rows: the results, each with its tenants, and then the bounds.
std::vector<std::vector<std::string>> table_cells(const Comparison& comparison);
// What each heading of that table means.
std::vector<std::pair<std::string_view, std::string_view>> table_terms(const std::vector<std::string>& headings);

std::string report_text(const Report& report);
// Decision times differ from run to run, so they are there only `with_timing`.
std::string report_json(const Report& report, bool with_timing);
// One file, with no scripts and no outside requests.
std::string report_html(const Report& report);

}  // namespace kvroute::bench
