#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "bench/report/report.hpp"

namespace kvroute::bench {
namespace {

std::string fixed(std::optional<double> value, int digits) {
  return value ? fmt::format("{:.{}f}", *value, digits) : "-";
}
// A time of 0 means that nothing was timed.
std::string millis(double value) { return value == 0 ? "-" : fixed(value, value < 100 ? 1 : 0); }

struct Column {
  const char* heading;
  std::string (*cell)(const Summary&);
};

constexpr auto kColumns = std::to_array<Column>({
    {"strategy", [](const Summary& s) { return printable(s.strategy); }},
    {"turns/s", [](const Summary& s) { return fixed(s.turns_per_s, 2); }},
    {"good/s", [](const Summary& s) { return fixed(s.good_per_s, 2); }},
    {"hit rate", [](const Summary& s) { return fixed(s.hit_rate, 3); }},
    {"TTFT mean ms", [](const Summary& s) { return millis(s.ttft_ms.mean); }},
    {"p50", [](const Summary& s) { return millis(s.ttft_ms.p50); }},
    {"p90", [](const Summary& s) { return millis(s.ttft_ms.p90); }},
    {"p99", [](const Summary& s) { return millis(s.ttft_ms.p99); }},
    {"max", [](const Summary& s) { return millis(s.ttft_ms.max); }},
    {"TPOT ms", [](const Summary& s) { return millis(s.tpot_ms.mean); }},
    {"goodput", [](const Summary& s) { return fixed(s.goodput, 3); }},
    {"imbalance", [](const Summary& s) { return fixed(s.imbalance, 2); }},
    {"decide us", [](const Summary& s) { return fixed(s.decision_us, 1); }},
    {"capacity", [](const Summary& s) { return (s.capacity_is_floor ? ">" : "") + fixed(s.capacity, 2); }},
    {"denied", [](const Summary& s) { return s.reuses_denied == 0 ? "-" : std::to_string(s.reuses_denied); }},
    {"faults", [](const Summary& s) { return s.strategy_faults == 0 ? "-" : std::to_string(s.strategy_faults); }},
    {"refused", [](const Summary& s) { return s.refused == 0 ? "-" : std::to_string(s.refused); }},
    {"sent again", [](const Summary& s) { return s.tries_refused == 0 ? "-" : std::to_string(s.tries_refused); }},
    {"failed", [](const Summary& s) { return s.failed == s.refused ? "-" : std::to_string(s.failed - s.refused); }},
});

}  // namespace

std::vector<std::vector<std::string>> table_cells(const Comparison& comparison) {
  std::vector<Summary> rows = comparison.results;
  std::stable_sort(rows.begin(), rows.end(), [](const Summary& a, const Summary& b) {
    return std::tuple(!a.served_any(), -a.turns_per_s.value_or(0), a.ttft_ms.mean) <
           std::tuple(!b.served_any(), -b.turns_per_s.value_or(0), b.ttft_ms.mean);
  });
  for (const Summary& bound : comparison.bounds) rows.emplace_back(bound).strategy = "(" + bound.strategy + ")";

  std::vector<std::vector<std::string>> cells(rows.size() + 1);
  for (const Column& column : kColumns) {
    if (std::ranges::all_of(rows, [&](const Summary& row) { return column.cell(row) == "-"; })) continue;
    cells[0].emplace_back(column.heading);
    for (std::size_t i = 0; i < rows.size(); ++i) cells[i + 1].push_back(column.cell(rows[i]));
  }
  return cells;
}

std::string report_text(const Report& report) {
  std::string out;
  for (const Comparison& comparison : report.comparisons) {
    const std::vector<std::vector<std::string>> cells = table_cells(comparison);
    // Wide enough that tables of one row each line up with one another.
    std::vector<std::size_t> widths(cells[0].size(), 6);
    widths[0] = 16;
    for (const auto& row : cells) {
      for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    out.append(out.empty() ? "" : "\n").append(printable(comparison.title, 1024)).append("\n\n");
    for (const auto& row : cells) {
      out += fmt::format("{:<{}}", row[0], widths[0]);
      for (std::size_t i = 1; i < row.size(); ++i) out += fmt::format("  {:>{}}", row[i], widths[i]);
      out += '\n';
    }
  }
  return out;
}

}  // namespace kvroute::bench
