#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kvroute {

// One line of Prometheus's text format. It points into the text.
struct MetricSample {
  std::string_view labels;
  double value = 0;

  std::optional<std::string> label(std::string_view name) const;
};

// Every finite sample called `name`.
std::vector<MetricSample> find_samples(std::string_view text, std::string_view name);

}  // namespace kvroute
