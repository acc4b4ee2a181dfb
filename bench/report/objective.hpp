#pragma once

#include <string_view>

#include "bench/report/summary.hpp"

namespace kvroute::bench {

// A service level objective, such as ttft.p99<2s.
class Objective {
 public:
  // Throws InputError.
  explicit Objective(std::string_view text);

  const std::string& text() const { return text_; }
  // Under 1 if it is met, and the lower the better.
  double strain(const Summary& summary) const;

 private:
  std::string text_;
  Distribution Summary::* times_ = nullptr;  // Null for goodput.
  double Distribution::* figure_ = nullptr;
  double bound_ = 0;
};

}  // namespace kvroute::bench
