#pragma once

#include <map>

#include "bench/live/simulated_service.hpp"
#include "bench/workload/workload.hpp"

namespace kvroute::bench {

// A KDN that serves its share of a workload's documents.
class KdnService final : public SimulatedService {
 public:
  KdnService(const Workload& workload, std::size_t kdn);
  io::Task<> handle(http::Exchange& exchange) override;

 private:
  Json snapshot(const Json& request) const;
  Json texts(const Json& request) const;
  Json item(const char* id_key, std::uint32_t document) const;

  const Workload& workload_;
  std::size_t kdn_;
  std::vector<std::uint32_t> held_;
  std::map<std::string, std::uint32_t> by_id_;
};

}  // namespace kvroute::bench
