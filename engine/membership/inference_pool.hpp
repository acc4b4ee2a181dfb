#pragma once

#include "engine/membership/kubernetes.hpp"

namespace kvroute {

// Follows an InferencePool of the Gateway API, and the pods that it selects. Each target port of a pod is a server.
class InferencePool final : public KubernetesSource {
 public:
  using KubernetesSource::KubernetesSource;
  io::Task<std::string> follow() override;

 private:
  io::Task<std::string> list_pool();
  io::Task<std::string> list_pods();
  // `pool` is null if there is none. Returns whether it selects the same pods as before.
  bool take_pool(const Json& pool);
  // Without a port. Nothing if it has no address, or has ended and may have given its address to another.
  std::optional<Found> read_pod(const Json& pod) const;
  void take_pod(Event event, const Json& pod);
  // When either watch ends, so does the other.
  io::Task<std::string> watch_and_stop(Selection& selection, std::function<bool(Event, const Json&)> take,
                                       io::Cancel& both);
  void report_all();

  Selection pool_{fmt::format("/apis/inference.networking.k8s.io/v1/namespaces/{}/inferencepools?fieldSelector={}",
                              config_.name_space, percent_encoded("metadata.name=" + config_.inference_pool))};
  Selection selected_;  // It has no target while there is no pool.
  std::vector<std::uint16_t> ports_;
  std::map<std::string, Found> pods_;  // By name.
};

}  // namespace kvroute
