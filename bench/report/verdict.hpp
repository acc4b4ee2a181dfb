// Who has won a comparison, and by how much.
#pragma once

#include "bench/report/report.hpp"

namespace kvroute::bench {

struct Ranked {
  const Summary* result;
  // The seconds for each turn of a closed loop, or else the mean seconds of a reply. There a request that has
  // failed counts as the longest wait of any in the comparison, and as a minute at least.
  double cost_s;
};

// The best first.
std::vector<Ranked> ranked(const Comparison& comparison);
// In a sentence or two.
std::string verdict_of(const Comparison& comparison);
// The same over all its settings.
std::string headline_of(const Report& report);
std::set<std::string> notes_of(const Report& report);

}  // namespace kvroute::bench
