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
  std::function<void(std::size_t done)> progress;  // May be empty.
};

struct Replayed {
  std::vector<Sample> samples;
  std::size_t workers = 0;  // As far as x-kvroute-worker told them apart.
  std::string first_error;
};

// Sends each request at its time, streamed, whether or not the ones before it have been answered. Throws
// std::runtime_error if the address does not answer at all.
Replayed replay(const Workload& workload, const ReplaySettings& settings);

}  // namespace kvroute::bench
