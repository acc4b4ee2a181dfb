#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "bench/report/verdict.hpp"

namespace kvroute::bench {
namespace {

std::string fixed(std::optional<double> value, int digits) {
  return value ? fmt::format("{:.{}f}", *value, digits) : "-";
}
// A time of 0 means that nothing was timed.
std::string millis(double value) {
  std::string text = value == 0 ? "-" : duration_words(value / 1000);
  std::erase(text, ' ');
  return text;
}

struct Column {
  const char* heading;
  const char* meaning;
  std::string (*cell)(const Summary&);
};

constexpr auto kColumns = std::to_array<Column>({
    {"strategy", "", [](const Summary& s) { return printable(s.strategy); }},
    {"turns/s", "Replies that ended each second, for users who wait for each reply.",
     [](const Summary& s) { return fixed(s.turns_per_s, 2); }},
    {"good/s", "Those of them that met the goals for time.", [](const Summary& s) { return fixed(s.good_per_s, 2); }},
    {"hit rate", "The share of the prompt tokens that were found in a cache.",
     [](const Summary& s) { return fixed(s.hit_rate, 3); }},
    {"reply mean", "The time from a request's arrival to its last token, for those that were served.",
     [](const Summary& s) { return millis(s.reply_ms.mean); }},
    {"TTFT mean", "The time to their first token. Its percentiles and its maximum follow.",
     [](const Summary& s) { return millis(s.ttft_ms.mean); }},
    {"p50", "", [](const Summary& s) { return millis(s.ttft_ms.p50); }},
    {"p90", "", [](const Summary& s) { return millis(s.ttft_ms.p90); }},
    {"p99", "", [](const Summary& s) { return millis(s.ttft_ms.p99); }},
    {"max", "", [](const Summary& s) { return millis(s.ttft_ms.max); }},
    {"TPOT", "The mean time for each later token.", [](const Summary& s) { return millis(s.tpot_ms.mean); }},
    {"goodput", "The share of all requests that met the goals for time.",
     [](const Summary& s) { return fixed(s.goodput, 3); }},
    {"imbalance", "The prompt tokens that the busiest worker computed, over the mean.",
     [](const Summary& s) { return fixed(s.imbalance, 2); }},
    {"decide us", "Microseconds in the router for each request.",
     [](const Summary& s) { return fixed(s.decision_us, 1); }},
    {"capacity", "The highest load at which goodput is 0.9.",
     [](const Summary& s) { return (s.capacity_is_floor ? ">" : "") + fixed(s.capacity, 2); }},
    {"denied", "Requests that the gate kept from stored KV.",
     [](const Summary& s) { return s.reuses_denied == 0 ? "-" : std::to_string(s.reuses_denied); }},
    {"faults", "Errors and invalid answers of the plugins.",
     [](const Summary& s) { return s.strategy_faults == 0 ? "-" : std::to_string(s.strategy_faults); }},
    {"refused", "Requests that got 429.",
     [](const Summary& s) { return s.refused == 0 ? "-" : std::to_string(s.refused); }},
    {"waiting", "Turns that had no first token when the run ended. Their waits so far count in the times.",
     [](const Summary& s) { return s.waiting == 0 ? "-" : std::to_string(s.waiting); }},
    {"sent again", "Times that a user was refused and tried again.",
     [](const Summary& s) { return s.tries_refused == 0 ? "-" : std::to_string(s.tries_refused); }},
    {"failed", "Requests that got any other error.",
     [](const Summary& s) { return s.failed == s.refused ? "-" : std::to_string(s.failed - s.refused); }},
});

constexpr std::pair<std::string_view, std::string_view> kRatio = {
    "vs best",
    "How many times as slow as the first row. A request that was refused or failed counts as a minute's wait or more."};

using Cells = std::vector<std::vector<std::string>>;

void add_goal_columns(const std::vector<Objective>& goals, const std::vector<Summary>& rows, Cells& cells) {
  for (const Objective& goal : goals) {
    cells[0].push_back(goal.text());
    for (std::size_t i = 0; i < rows.size(); ++i)
      cells[i + 1].push_back(goal.words(goal.value(rows[i])) + (goal.strain(rows[i]) <= 1 ? " met" : " missed"));
  }
}

std::string aligned(const Cells& cells) {
  // Wide enough that tables of one row each line up with one another.
  std::vector<std::size_t> widths(cells[0].size(), 6);
  widths[0] = 16;
  for (const auto& row : cells) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string out;
  for (const auto& row : cells) {
    out += fmt::format("{:<{}}", row[0], widths[0]);
    for (std::size_t i = 1; i < row.size(); ++i) out += fmt::format("  {:>{}}", row[i], widths[i]);
    out += '\n';
  }
  return out;
}

}  // namespace

std::vector<std::vector<std::string>> table_cells(const Comparison& comparison) {
  std::vector<Ranked> order = ranked(comparison);
  const double best_s = order.front().cost_s;
  const bool is_answer = !comparison.goals.empty();
  if (is_answer) std::ranges::sort(order, {}, &Ranked::result);
  std::vector<Summary> rows;
  std::vector<std::string> ratios;
  for (const auto& [result, cost_s] : order) {
    rows.push_back(*result);
    ratios.push_back(std::isfinite(cost_s / best_s) ? fixed(cost_s / best_s, 2) : "-");
    for (const Summary& tenant : result->tenants)
      rows.emplace_back(tenant).strategy = "  " + (tenant.strategy.empty() ? "(no tenant)" : tenant.strategy);
    ratios.resize(rows.size(), "-");
  }
  for (const Summary& bound : comparison.bounds) rows.emplace_back(bound).strategy = "(" + bound.strategy + ")";

  std::vector<std::vector<std::string>> cells(rows.size() + 1);
  for (const Column& column : kColumns) {
    if (std::ranges::all_of(rows, [&](const Summary& row) { return column.cell(row) == "-"; })) continue;
    cells[0].emplace_back(&column == kColumns.begin() && is_answer ? "fleet" : column.heading);
    for (std::size_t i = 0; i < rows.size(); ++i) cells[i + 1].push_back(column.cell(rows[i]));
    if (&column == kColumns.begin()) add_goal_columns(comparison.goals, rows, cells);
  }
  if (order.size() == 1 || is_answer) return cells;
  ratios.resize(rows.size(), "-");
  cells[0].emplace_back(kRatio.first);
  for (std::size_t i = 0; i < rows.size(); ++i) cells[i + 1].push_back(ratios[i]);
  return cells;
}

std::vector<std::pair<std::string_view, std::string_view>> table_terms(const std::vector<std::string>& headings) {
  std::vector<std::pair<std::string_view, std::string_view>> terms;
  for (const Column& column : kColumns) {
    if (*column.meaning != 0 && std::ranges::count(headings, column.heading) != 0)
      terms.emplace_back(column.heading, column.meaning);
  }
  if (headings.back() == kRatio.first) terms.push_back(kRatio);
  return terms;
}

std::string report_text(const Report& report) {
  std::string out = report.offers.empty() ? "" : report.choice + "\n\n" + aligned(report.offers);
  for (const Comparison& comparison : report.comparisons) {
    out += fmt::format("{}{}{}{}\n\n{}\n\n{}", out.empty() ? "" : "\n", verdict_of(comparison),
                       comparison.certainty.empty() ? "" : "\n", comparison.certainty,
                       printable(comparison.title, 1024), aligned(table_cells(comparison)));
  }
  for (const std::string& note : notes_of(report)) out += "\nNote: " + note + "\n";
  return out;
}

}  // namespace kvroute::bench
