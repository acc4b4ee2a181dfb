#include "bench/report/table.hpp"

#include <fmt/core.h>

#include "fingerprint/text.hpp"

namespace kvroute::bench {

std::string summary_table(std::span<const Summary> summaries) {
  std::string out = fmt::format("{:<18} {:>8} {:>12} {:>9} {:>9} {:>7}\n", "strategy", "hit rate", "TTFT mean ms",
                                "p50", "p99", "failed");
  for (const Summary& row : summaries) {
    out += fmt::format("{:<18} {:>8} {:>12.1f} {:>9.1f} {:>9.1f} {:>7}\n", printable(row.strategy),
                       row.hit_rate ? fmt::format("{:.3f}", *row.hit_rate) : "-", row.ttft_ms.mean, row.ttft_ms.p50,
                       row.ttft_ms.p99, row.failed);
  }
  return out;
}

}  // namespace kvroute::bench
