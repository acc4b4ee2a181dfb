#include "bench/report/chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace kvroute::bench {
namespace {

constexpr double kLeft = 56, kRight = 500, kTop = 34, kBottom = 280;
constexpr double kSmallest = 0.1;

// In decades, for a logarithmic axis of milliseconds.
std::vector<Tick> y_ticks(const Chart& chart) {
  double low = 1e12;
  double high = chart.goal ? chart.goal->at : kSmallest;
  for (const Series& series : chart.series) {
    for (const auto& [x, y] : series.points) {
      low = std::min(low, std::max(y, kSmallest));
      high = std::max(high, y);
    }
  }
  std::vector<Tick> ticks;
  if (!chart.logarithmic) {
    const double step = std::exp2(std::ceil(std::log2(std::max(high, 1.0)))) / 4;
    for (int i = 0; i <= 4; ++i) ticks.push_back({i * step, fmt::format("{:g}", i * step)});
    return ticks;
  }
  for (auto decade = static_cast<int>(std::floor(std::log10(std::min(low, high))));
       ticks.size() < 2 || decade - 1 < std::log10(high); ++decade) {
    ticks.push_back({static_cast<double>(decade), decade < 3 ? fmt::format("{:g} ms", std::pow(10, decade))
                                                             : fmt::format("{:g} s", std::pow(10, decade - 3))});
  }
  return ticks;
}

double scaled(double value, const std::vector<Tick>& ticks, double from, double to) {
  return from + (to - from) * (value - ticks.front().at) / (ticks.back().at - ticks.front().at);
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string out;
  for (const char c : text) {
    out +=
        std::string_view("<>&\"'").find(c) == std::string_view::npos ? std::string(1, c) : fmt::format("&#{};", int{c});
  }
  return out;
}

std::string bar_chart(std::string_view title, const std::vector<Bar>& bars) {
  const double longest = std::min(std::ranges::max(bars, {}, &Bar::value).value, 5 * bars.front().value);
  std::string out = fmt::format(R"(<figure class="bars"><figcaption>{}</figcaption>)", escape_html(title));
  for (const Bar& bar : bars) {
    const bool is_cut = bar.value > longest;
    out += fmt::format(R"(<span>{}</span><span><i{} style="width:{:.1f}%"></i> {}{}</span>)", escape_html(bar.name),
                       is_cut ? R"( class="cut")" : "", bar.value < longest ? 60 * bar.value / longest : 60,
                       escape_html(bar.label), is_cut ? " (bar cut short)" : "");
  }
  return out + "</figure>\n";
}

std::string Chart::svg() const {
  if (x_ticks.size() < 2) return "";
  const std::vector<Tick> ys = y_ticks(*this);
  std::string out = fmt::format(
      R"(<svg viewBox="0 0 520 325" role="img" aria-label="{0}"><text class="title" x="{1}" y="18">{0}</text>)",
      escape_html(title), kLeft);
  for (const Tick& tick : ys) {
    out += fmt::format(
        R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4}</text>)",
        kLeft, scaled(tick.at, ys, kBottom, kTop), kRight, kLeft - 6, tick.label);
  }
  for (const Tick& tick : x_ticks) {
    out += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)",
                       scaled(tick.at, x_ticks, kLeft, kRight), kBottom + 18, tick.label);
  }
  out +=
      fmt::format(R"(<text x="{}" y="318" text-anchor="middle">{}</text>)", (kLeft + kRight) / 2, escape_html(x_title));
  if (goal) {
    out += fmt::format(
        R"(<path class="goal" d="M{0} {1:.1f}H{2}"/><text x="{2}" y="{1:.1f}" dy="-6" text-anchor="end">{3}</text>)",
        kLeft, scaled(goal->at, ys, kBottom, kTop), kRight, escape_html(goal->label));
  }
  for (const Series& line : series) {
    std::string points;
    for (const auto& [x, y] : line.points) {
      points += fmt::format("{:.1f},{:.1f} ", scaled(x, x_ticks, kLeft, kRight),
                            scaled(logarithmic ? std::log10(std::max(y, kSmallest)) : y, ys, kBottom, kTop));
    }
    out += fmt::format(R"(<polyline {} points="{}"><title>{}</title></polyline>)", line.style, points,
                       escape_html(line.name));
  }
  return out + "</svg>\n";
}

}  // namespace kvroute::bench
