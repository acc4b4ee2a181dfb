#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute::bench {

struct Tick {
  double at;
  std::string label;
};

struct Series {
  std::string name;
  std::string style;  // SVG attributes for its line.
  std::vector<std::pair<double, double>> points;
};

struct Chart {
  std::string title;
  std::string x_title;
  std::vector<Tick> x_ticks;  // The first and the last are the axis's ends.
  bool logarithmic = false;   // Of y, which otherwise runs from 0 to 1, or to a higher power of two.
  std::vector<Series> series;
  std::optional<Tick> goal;  // A level line, in a chart that is not logarithmic.

  std::string svg() const;
};

struct Bar {
  std::string name;
  double value;
  std::string label;
};
// As HTML. A bar that is over five times the first is cut short, and says so.
std::string bar_chart(std::string_view title, const std::vector<Bar>& bars);

std::string escape_html(std::string_view text);

}  // namespace kvroute::bench
