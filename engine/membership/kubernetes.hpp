// What the sources of workers in Kubernetes share: calls to the API server, and list and watch.
#pragma once

#include "engine/config/config.hpp"
#include "engine/http/client.hpp"
#include "engine/membership/found.hpp"

namespace kvroute {

std::string metadata_of(const Json& object, std::string_view key);
std::string label_of(const Json& object, std::string_view label);

// Each task returns what has gone wrong, if anything has.
class KubernetesSource {
 public:
  using OnChange = std::function<void(const std::vector<Found>& all)>;

  // `config` must outlive it. `client` has the API server's authority.
  KubernetesSource(const KubernetesConfig& config, http::Client& client, io::Cancel& cancel, OnChange on_change)
      : config_(config), cancel_(cancel), client_(client), on_change_(std::move(on_change)) {}
  virtual ~KubernetesSource() = default;

  // Lists if it must, then watches for as long as the server goes on.
  virtual io::Task<std::string> follow() = 0;

 protected:
  // The objects of one kind that a selector chooses.
  struct Selection {
    std::string target;   // With a query.
    std::string version;  // Empty if it must be listed.
  };
  enum class Event { changed, deleted };
  enum class IfMissing { fail, leave_null };

  io::Task<std::string> get(const std::string& path, Json& object, IfMissing if_missing);
  io::Task<std::string> list(Selection& selection, const std::function<void(const Json&)>& take);
  // It also ends, with no problem, when `take` returns false or `stop` is requested.
  io::Task<std::string> watch(Selection& selection, const std::function<bool(Event, const Json&)>& take,
                              io::Cancel& stop);
  void report(std::vector<Found> all);

  const KubernetesConfig& config_;
  io::Cancel& cancel_;

 private:
  http::Client& client_;
  OnChange on_change_;
};

}  // namespace kvroute
