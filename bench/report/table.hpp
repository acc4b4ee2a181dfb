#pragma once

#include "bench/report/summary.hpp"

namespace kvroute::bench {

// For a terminal: a line of headings, then a line each.
std::string summary_table(std::span<const Summary> summaries);

}  // namespace kvroute::bench
