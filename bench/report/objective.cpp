#include "bench/report/objective.hpp"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <regex>

#include "base/input_error.hpp"
#include "base/text.hpp"

namespace kvroute::bench {

Objective::Objective(std::string_view text) : text_(ascii_lower(first_bytes(text, 256))) {
  std::erase(text_, ' ');
  static const std::map<std::string, double Distribution::*> figures = {{"mean", &Distribution::mean},
                                                                        {"p50", &Distribution::p50},
                                                                        {"p90", &Distribution::p90},
                                                                        {"p99", &Distribution::p99},
                                                                        {"max", &Distribution::max}};
  std::smatch parts;
  if (std::regex_match(text_, parts, std::regex(R"((reply|ttft|tpot)\.(mean|p50|p90|p99|max)<=?([0-9.]+)(ms|s))"))) {
    times_ = parts[1] == "reply" ? &Summary::reply_ms : (parts[1] == "ttft" ? &Summary::ttft_ms : &Summary::tpot_ms);
    figure_ = figures.at(parts[2]);
    bound_ = parse_number(parts.str(3)).value_or(0) * (parts[4] == "s" ? 1000 : 1);
  } else if (std::regex_match(text_, parts, std::regex(R"(goodput>=?(0?\.[0-9]+))"))) {
    bound_ = parse_number(parts.str(1)).value_or(0);
  }
  if (bound_ > 0) return;
  throw InputError(fmt::format(
      "--slo: write reply, ttft or tpot, one of .mean, .p50, .p90, .p99 and .max, and a time, as in 'ttft.p99<2s' or "
      "'tpot.mean<50ms'; or 'goodput>0.9'; not \"{}\"",
      printable(text)));
}

double Objective::strain(const Summary& summary) const {
  if (summary.failed != 0 || !summary.served_any()) return HUGE_VAL;
  return is_time() ? value(summary) / bound_ : bound_ / value(summary);
}

std::string Objective::words(double value) const {
  return is_time() ? duration_words(value / 1000) : fmt::format("{:.3f}", value);
}

}  // namespace kvroute::bench
