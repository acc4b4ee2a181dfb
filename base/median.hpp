#pragma once

#include <algorithm>
#include <vector>

namespace kvroute {

// The lower one, if there are two. There must be a value.
inline double median(std::vector<double> values) {
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>((values.size() - 1) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace kvroute
