#pragma once

#include "engine/config/config.hpp"
#include "engine/http/client.hpp"

namespace kvroute {

// A server that discovery has found.
struct Found {
  Url url;
  bool ready = true;
  std::string pod;
  bool is_serving = true;  // It may be so while it terminates, and is then not ready.
  std::string role;        // By its pod's label.
  bool operator==(const Found&) const = default;
};

// A dual-stack name or Service lists each server twice.
void keep_one_address_family(std::vector<Found>& all);

// Follows a Service's EndpointSlices by list and watch.
class EndpointSlices {
 public:
  using OnChange = std::function<void(const std::vector<Found>& all)>;

  // `config` must outlive it. `client` has the API server's authority.
  EndpointSlices(const KubernetesConfig& config, http::Client& client, io::Cancel& cancel, OnChange on_change)
      : config_(config), client_(client), cancel_(cancel), on_change_(std::move(on_change)) {}

  // Lists if it must, then watches for as long as the server goes on. Returns what went wrong, if anything did.
  io::Task<std::string> follow();

 private:
  io::Task<std::string> list();
  io::Task<std::string> watch();
  // Of the pods that have not been read yet.
  io::Task<std::string> read_roles();
  std::vector<std::string> unread_pods() const;
  bool take_event(const Json& event);
  std::vector<Found> read_slice(const Json& slice);
  void read_endpoints(const Json& slice, std::uint16_t port, std::vector<Found>& found);
  void report();
  std::string target(std::string_view query) const;
  // Throws InputError.
  std::string headers() const;

  const KubernetesConfig& config_;
  http::Client& client_;
  io::Cancel& cancel_;
  OnChange on_change_;
  std::map<std::string, std::vector<Found>> slices_;
  std::map<std::string, std::string> roles_;  // By pod.
  std::string version_;                       // Empty if it must list.
  bool warned_of_port_ = false;
};

}  // namespace kvroute
