// Puts what sizing has found into words, and weighs kinds of worker by their price.
#pragma once

#include "bench/sim/sizing.hpp"

namespace kvroute::bench {

struct Quote {
  std::string profile;  // Empty for the default.
  Hardware hardware;
  std::optional<double> gpu_price;  // For an hour.
  Sized sized;

  bool is_usable() const { return sized.workers && sized.holds_every_request(); }
};

// The cheapest comes first. Without prices, the order stays.
Report report_of(std::vector<Quote> quotes, std::size_t max_workers);

}  // namespace kvroute::bench
