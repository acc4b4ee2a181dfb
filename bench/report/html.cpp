#include <fmt/core.h>

#include <cmath>

#include "base/text.hpp"
#include "bench/report/chart.hpp"
#include "bench/report/verdict.hpp"

namespace kvroute::bench {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>kvroute-bench</title><link rel="icon" href="data:,">
<style>
:root { color-scheme: light dark; --faint: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1400px; margin: 2em auto; padding: 0 1em; }
h2 { font-size: 1.1em; margin-top: 2em; }
.scroll { overflow-x: auto; font-size: 13px; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100%; }
th, td { padding: .25em .6em; text-align: right; border-bottom: 1px solid var(--faint); white-space: nowrap; }
th:first-child, td:first-child { text-align: left; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)); gap: 1em; }
.legend { display: flex; flex-wrap: wrap; gap: .2em 1.2em; margin: 1.5em 0 .5em; }
text { font-size: 12px; fill: currentColor; } .title { font-size: 14px; font-weight: 600; }
.grid { stroke: var(--faint); } polyline { fill: none; stroke-width: 2; } polyline:hover { stroke-width: 4; }
.goal { stroke: #d55e00; stroke-width: 2; stroke-dasharray: 6 4; }
.bars i.cut { clip-path: polygon(0 0, 100% 0, 97% 25%, 100% 50%, 97% 75%, 100% 100%, 0 100%); }
h1 { font-size: 1.4em; } dt { font-weight: 600; } dd { margin: 0 0 .4em; }
.bars { display: grid; grid-template-columns: auto 1fr; gap: .1em 1em; margin: 1em 0; max-width: 760px; }
.bars figcaption { grid-column: 1 / -1; font-weight: 600; } .bars i { display: inline-block; height: .8em; background: #0072b2; }
.note { border-left: 4px solid #e69f00; padding-left: .8em; }
</style>
)";

// Seven colours that colour-blind readers can tell apart, then the same with dashes.
std::string line_style(std::size_t index) {
  constexpr std::array kColours = {"#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#888888"};
  constexpr std::array kDashes = {"none", "7 4", "2 3"};
  return fmt::format(R"(stroke="{}" stroke-dasharray="{}")", kColours.at(index % kColours.size()),
                     kDashes.at(index / kColours.size() % kDashes.size()));
}

std::string table(const std::vector<std::vector<std::string>>& cells) {
  std::string out = R"(<div class="scroll"><table>)";
  const char* tag = "th";
  for (const auto& row : cells) {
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
  const auto nines = [](double per_mille) { return -std::log10(1 - per_mille / 1000); };
  Chart chart{"Distribution of time to first token",
              "percentile",
              {{0, "0"}, {nines(500), "50"}, {1, "90"}, {2, "99"}, {3, "99.9"}},
              true};
  for (const Summary& result : comparison.results) {
    Series& series = chart.series.emplace_back(Series{result.strategy, line_style(chart.series.size())});
    // Failures are the slowest requests of all, so the line ends where they begin.
    const double served = 1 - result.failed_share();
    for (std::size_t i = 0; i < kCurvePerMille.size(); ++i)
      series.points.emplace_back(nines(static_cast<double>(kCurvePerMille.at(i)) * served), result.ttft_curve_ms[i]);
  }
  return chart;
}

struct Figure {
  const char* title;
  bool is_time;
  bool needs_turns;
  double (*of)(const Summary&);
};

constexpr auto kFigures = std::to_array<Figure>({
    {"Turns a second", false, true, [](const Summary& s) { return s.turns_per_s.value_or(0); }},
    {"Good turns a second", false, true, [](const Summary& s) { return s.good_per_s.value_or(0); }},
    {"Mean time of a reply", true, false, [](const Summary& s) { return s.reply_ms.mean; }},
    {"Mean time to first token", true, false, [](const Summary& s) { return s.ttft_ms.mean; }},
    {"99th percentile of time to first token", true, false, [](const Summary& s) { return s.ttft_ms.p99; }},
    {"Goodput", false, false, [](const Summary& s) { return s.goodput; }},
});

// A time is left out where over one request in a hundred has failed, since it would be that of the lucky ones.
std::string curve_charts(const std::vector<Comparison::AtLoad>& curve, const char* x_title) {
  std::string out;
  for (const Figure& figure : kFigures) {
    if (curve.empty() || (figure.needs_turns && !curve.front().results.front().turns_per_s)) continue;
    Chart chart{figure.title, x_title, {}, figure.is_time};
    for (const Comparison::AtLoad& point : curve)
      chart.x_ticks.push_back({point.load, fmt::format("{:.4g}", point.load)});
    for (std::size_t i = 0; i < curve.front().results.size(); ++i) {
      Series& series = chart.series.emplace_back(Series{curve.front().results[i].strategy, line_style(i)});
      for (const Comparison::AtLoad& point : curve) {
        if (!figure.is_time || point.results[i].failed_share() <= 0.01)
          series.points.emplace_back(point.load, figure.of(point.results[i]));
      }
    }
    out += chart.svg();
  }
  return out;
}

std::string charts(const std::string& pictures) { return R"(<div class="charts">)" + pictures + "</div>\n"; }

std::string ranking(const Comparison& comparison) {
  std::vector<Bar> bars;
  for (const auto& [result, cost_s] : ranked(comparison)) {
    std::string label = result->turns_per_s ? fmt::format("{:.2f} turns a second", *result->turns_per_s)
                                            : duration_words(result->reply_ms.mean / 1000);
    if (result->failed != 0) label += fmt::format(", {:.3g}% failed", 100 * result->failed_share());
    bars.push_back({result->strategy, cost_s, std::move(label)});
  }
  return bar_chart(comparison.results.front().turns_per_s
                       ? "Time for each turn; shorter is better"
                       : "Mean time of a reply, with failures counted; shorter is better",
                   bars);
}

// Empty unless the report is a sweep over the number of workers alone.
std::vector<Comparison::AtLoad> by_workers(const Report& report) {
  std::vector<Comparison::AtLoad> curve;
  curve.reserve(report.comparisons.size());
  for (const Comparison& each : report.comparisons) curve.push_back({each.workers, each.results});
  std::ranges::sort(curve, {}, &Comparison::AtLoad::load);
  if (curve.size() < 2 || std::ranges::adjacent_find(curve, {}, &Comparison::AtLoad::load) != curve.end())
    curve.clear();
  return curve;
}

Chart goal_chart(const Comparison& comparison, const Objective& goal) {
  const bool is_in_seconds = goal.is_time() && goal.bound() >= 1000;
  const double unit = is_in_seconds ? 1000 : 1;
  Chart chart{
      .title = goal.figure_name() + (goal.is_time() ? (is_in_seconds ? ", in seconds" : ", in milliseconds") : ""),
      .x_title = "workers",
      .series = std::vector<Series>(comparison.curve.front().results.size(), {"one run", R"(stroke="#8886")"}),
      .goal = Tick{goal.bound() / unit, "goal: " + goal.text()}};
  chart.series.push_back({"the mean of the runs", line_style(0)});
  for (const Comparison::AtLoad& point : comparison.curve) {
    chart.x_ticks.push_back({point.load, fmt::format("{:g}", point.load)});
    for (std::size_t i = 0; i < point.results.size(); ++i)
      chart.series[i].points.emplace_back(point.load, goal.value(point.results[i]) / unit);
    chart.series.back().points.emplace_back(point.load, goal.value(average(point.results)) / unit);
  }
  return chart;
}

std::string paragraph(std::string_view text) { return "<p>" + escape_html(text) + "</p>\n"; }
std::string heading(std::string_view text) { return "<h2>" + escape_html(text) + "</h2>\n"; }

// The page's headline has the answer of a section that stands alone.
std::string sizing_section(const Comparison& comparison, bool is_alone) {
  std::string pictures;
  for (const Objective& goal : comparison.goals) pictures += goal_chart(comparison, goal).svg();
  return (is_alone ? "" : heading(comparison.answer)) + paragraph(comparison.certainty) +
         paragraph(comparison.title + ".") + charts(pictures) +
         paragraph("The blue line is the mean, and each grey one is a single run.") + table(table_cells(comparison));
}

std::string section(const Comparison& comparison, bool is_alone) {
  if (!comparison.goals.empty()) return sizing_section(comparison, is_alone);
  return (is_alone ? ranking(comparison) + heading(comparison.title)
                   : heading(comparison.title) + paragraph(verdict_of(comparison)) + ranking(comparison)) +
         table(table_cells(comparison)) + legend(comparison) +
         charts(curve_charts(comparison.curve, comparison.results.front().turns_per_s ? "users" : "load") +
                distribution_chart(comparison).svg());
}

}  // namespace

std::string report_html(const Report& report) {
  const Comparison& first = report.comparisons.front();
  std::string out = std::string(kHead) + "<h1>" + escape_html(headline_of(report)) + "</h1>\n";
  if (!report.offers.empty()) out += table(report.offers);
  for (const std::string& note : notes_of(report)) out += R"(<p class="note">)" + escape_html(note) + "</p>\n";
  if (const std::vector<Comparison::AtLoad> curve = by_workers(report); !curve.empty() && first.goals.empty())
    out += heading("By the number of workers") + charts(curve_charts(curve, "workers"));
  for (const Comparison& comparison : report.comparisons) out += section(comparison, report.comparisons.size() == 1);
  out += "<h2>How to read this</h2>\n";
  out += report.simulated
             ? "<p>These figures are <b>simulated</b>: the real routing core and plugins, on a model of the workers."
             : "<p>These figures were measured against a live address.";
  if (report.simulated && first.goals.empty())
    out +=
        " Policies in the style of other routers are our restatements. Rows in parentheses are references that no "
        "router can run.";
  out += first.goals.empty() ? " A line of times ends where over one request in a hundred fails.</p>\n<dl>"
                             : " Goodput goes by --goal-ttft-ms and --goal-token-ms, and not by --slo.</p>\n<dl>";
  for (const auto& [term, meaning] : table_terms(table_cells(first).front()))
    out += fmt::format("<dt>{}</dt><dd>{}</dd>", term, meaning);
  return out + "</dl></html>\n";
}

}  // namespace kvroute::bench
