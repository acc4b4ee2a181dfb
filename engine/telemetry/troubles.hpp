// Says in sentences what is wrong with the fleet. deploy/helm/kvroute/files/alerts.yaml finds the same in the metrics.
#pragma once

#include "engine/telemetry/monitor.hpp"
#include "engine/telemetry/request_history.hpp"

namespace kvroute {

struct Trouble {
  enum class Severity { bad, warn, note };

  Severity severity;
  std::string_view kind;
  std::string finding;
  std::string advice;
};

// The worst first.
std::vector<Trouble> find_troubles(const Overview& overview, const RequestHistory& history);

}  // namespace kvroute
