#pragma once

#include <set>

#include "bench/sim/setting.hpp"

namespace kvroute::bench {

// Gives a run's requests their model, tenant, priority and headers: as the trace has them, and as a router with the
// setting's config would read them. Where the trace says nothing, conversations are spread over what the config has.
class Senders {
 public:
  static constexpr std::size_t kMaxTenants = 64;  // That are told apart; the rest count as one.

  Senders(const Workload& workload, const Setting& setting);

  void describe(const TraceRequest& asked, std::size_t index, Request& request);
  // By name, each with its number.
  const std::map<std::string, std::size_t>& tenants() const { return tenants_; }
  std::size_t tenant_of(std::size_t index) const { return index < tenant_of_.size() ? tenant_of_[index] : SIZE_MAX; }
  // In sentences: what was made up, and what a plugin has asked for in vain.
  std::set<std::string> notes() const;

 private:
  std::string model_for(const Origin& origin, std::uint64_t conversation);
  std::string tenant_for(const Origin& origin, std::uint64_t conversation);

  const Config* config_;
  bool has_tenants_ = false;         // The trace has.
  std::vector<std::string> models_;  // Once for each worker.
  std::vector<std::string> listed_tenants_;
  std::map<std::string, std::size_t> tenants_;
  std::vector<std::size_t> tenant_of_;
  std::map<std::string, bool, std::less<>> asked_headers_;  // With whether any request had it.
  std::set<std::string> notes_;
};

}  // namespace kvroute::bench
