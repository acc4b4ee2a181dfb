#pragma once

#include "engine/membership/kubernetes.hpp"

namespace kvroute {

// Follows a Service's EndpointSlices.
class EndpointSlices final : public KubernetesSource {
 public:
  using KubernetesSource::KubernetesSource;
  io::Task<std::string> follow() override;

 private:
  io::Task<std::string> list_slices();
  // Of the pods that have not been read yet.
  io::Task<std::string> read_roles();
  std::vector<std::string> unread_pods() const;
  std::vector<Found> read_slice(const Json& slice);
  void read_endpoints(const Json& slice, std::uint16_t port, std::vector<Found>& found);
  void report_all();

  Selection selection_{fmt::format("/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices?labelSelector={}",
                                   config_.name_space,
                                   percent_encoded("kubernetes.io/service-name=" + config_.service))};
  std::map<std::string, std::vector<Found>> slices_;
  std::map<std::string, std::string> roles_;  // By pod.
  bool warned_of_port_ = false;
};

}  // namespace kvroute
