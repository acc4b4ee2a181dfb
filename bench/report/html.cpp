#include <fmt/core.h>

#include <cmath>

#include "bench/report/chart.hpp"
#include "bench/report/report.hpp"

namespace kvroute::bench {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>kvroute: strategies compared</title><link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark; --faint: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1120px; margin: 2em auto; padding: 0 1em; }
h2 { font-size: 1.1em; margin-top: 2em; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100%; }
th, td { padding: .25em .6em; text-align: right; border-bottom: 1px solid var(--faint); white-space: nowrap; }
th:first-child, td:first-child { text-align: left; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 1em; }
.legend { display: flex; flex-wrap: wrap; gap: .2em 1.2em; margin: 1.5em 0 .5em; }
text { font-size: 12px; fill: currentColor; } .title { font-size: 14px; font-weight: 600; }
.grid { stroke: var(--faint); } polyline { fill: none; stroke-width: 2; } polyline:hover { stroke-width: 4; }
</style>
<h1>Routing strategies compared</h1>
)";

// Seven colours that colour-blind readers can tell apart, then the same with dashes.
std::string line_style(std::size_t index) {
  constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#888888"};
  constexpr std::array kDashes = {"none", "7 4", "2 3"};
  return fmt::format(R"(stroke="{}" stroke-dasharray="{}")", kColours.at(index % kColours.size()),
                     kDashes.at(index / kColours.size() % kDashes.size()));
}

std::string table(const Comparison& comparison) {
  std::string out = R"(<div class="scroll"><table>)";
  const char* tag = "th";
  for (const auto& row : table_cells(comparison)) {
    out += "<tr>";
    for (const std::string& cell : row) out += fmt::format("<{0}>{1}</{0}>", tag, escape_html(cell));
    out += "</tr>\n";
    tag = "td";
  }
  return out + "</table></div>\n";
}

std::string legend(const Comparison& comparison) {
  std::string out = R"(<div class="legend">)";
  for (std::size_t i = 0; i < comparison.results.size(); ++i) {
    out += fmt::format(R"(<span><svg width="26" height="10"><polyline {} points="0,5 26,5"/></svg> {}</span>)",
                       line_style(i), escape_html(comparison.results[i].strategy));
  }
  return out + "</div>\n";
}

Chart distribution_chart(const Comparison& comparison) {
  const auto nines = [](std::size_t per_mille) { return -std::log10(1 - static_cast<double>(per_mille) / 1000); };
  Chart chart{"Distribution of time to first token",
              "percentile",
              {{0, "0"}, {nines(500), "50"}, {1, "90"}, {2, "99"}, {3, "99.9"}},
              true};
  for (const Summary& result : comparison.results) {
    Series& series = chart.series.emplace_back(Series{result.strategy, line_style(chart.series.size())});
    for (std::size_t i = 0; i < kCurvePerMille.size(); ++i)
      series.points.emplace_back(nines(kCurvePerMille.at(i)), result.ttft_curve_ms[i]);
  }
  return chart;
}

Chart load_chart(const Comparison& comparison, std::string title, bool logarithmic, double (*figure)(const Summary&)) {
  Chart chart{std::move(title), comparison.results.front().turns_per_s ? "users" : "load", {}, logarithmic};
  for (const Comparison::AtLoad& point : comparison.curve)
    chart.x_ticks.push_back({point.load, fmt::format("{:.4g}", point.load)});
  for (std::size_t i = 0; i < comparison.results.size(); ++i) {
    Series& series = chart.series.emplace_back(Series{comparison.results[i].strategy, line_style(i)});
    for (const Comparison::AtLoad& point : comparison.curve)
      series.points.emplace_back(point.load, figure(point.results[i]));
  }
  return chart;
}

}  // namespace

std::string report_html(const Report& report) {
  std::string out(kHead);
  out += report.simulated ? "<p>These figures are <b>simulated</b>: the real routing core and plugins, on a model of "
                            "the workers. Policies in the "
                            "style of other routers are our restatements. Rows in parentheses are references that no "
                            "router can run.</p>\n"
                          : "<p>These figures were measured against a live address.</p>\n";
  for (const Comparison& comparison : report.comparisons) {
    out += "<h2>" + escape_html(comparison.title) + "</h2>\n" + table(comparison) + legend(comparison) +
           R"(<div class="charts">)";
    if (!comparison.curve.empty()) {
      if (comparison.results.front().turns_per_s) {
        out += load_chart(comparison, "Turns a second", false, [](const Summary& s) {
                 return s.turns_per_s.value_or(0);
               }).svg();
        out += load_chart(comparison, "Good turns a second", false, [](const Summary& s) {
                 return s.good_per_s.value_or(0);
               }).svg();
      }
      out += load_chart(comparison, "Mean time to first token", true, [](const Summary& s) {
               return s.ttft_ms.mean;
             }).svg();
      out += load_chart(comparison, "99th percentile of time to first token", true, [](const Summary& s) {
               return s.ttft_ms.p99;
             }).svg();
      out += load_chart(comparison, "Goodput", false, [](const Summary& s) { return s.goodput; }).svg();
    }
    out += distribution_chart(comparison).svg() + "</div>\n";
  }
  return out + "</html>\n";
}

}  // namespace kvroute::bench
