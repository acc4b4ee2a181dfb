#pragma once

#include <functional>

#include "base/url.hpp"
#include "bench/report/summary.hpp"
#include "bench/workload/workload.hpp"

namespace kvroute::bench {

struct ReplaySettings {
  std::vector<Url> urls;  // Each request goes to one at random.
  std::string model;      // Empty for the first that the server lists.
  std::string api_key;
  double load = 1;
  double timeout_s = 600;
  bool knowledge_as_text = false;
  bool streamed = true;
  bool names_session = true;
  bool ignores_eos = false;
  std::size_t users = 0;  // Of a closed loop, as are the next three.
  double run_s = 0;       // In the sessions' own time.
  double speed = 1;
  std::uint64_t seed = 1;
  std::function<void(std::size_t done, std::size_t total)> progress;  // May be empty.
};

struct Replayed {
  std::vector<Sample> samples;
  std::size_t workers = 0;  // As far as x-kvroute-worker told them apart.
  std::string first_error;
};

// Sends each request at its time, whether or not the ones before it have been answered; or, with users, each turn when
// the last has ended. Throws std::runtime_error if the address does not answer at all.
Replayed replay(const Workload& workload, const ReplaySettings& settings);

}  // namespace kvroute::bench
