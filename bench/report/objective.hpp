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
  std::string figure_name() const { return text_.substr(0, text_.find_first_of("<>")); }
  bool is_time() const { return times_ != nullptr; }
  // A time is in milliseconds.
  double bound() const { return bound_; }
  double value(const Summary& summary) const { return is_time() ? summary.*times_.*figure_ : summary.goodput; }
  std::string words(double value) const;
  // Under 1 if it is met, and the lower the better.
  double strain(const Summary& summary) const;

 private:
  std::string text_;
  Distribution Summary::* times_ = nullptr;  // Null for goodput.
  double Distribution::* figure_ = nullptr;
  double bound_ = 0;
};

}  // namespace kvroute::bench
