// What the readers of a config's sections share.
#pragma once

#include "engine/config/config.hpp"
#include "engine/config/setting.hpp"

namespace kvroute {

struct ConfigReader {
  const std::string& path;
  const Environment& environment;
  Config config;

  std::string beside_file(const std::string& relative) const;
  // The value of the environment variable that `variable` names.
  std::string secret(const Setting& variable);
};

void read_workers(const Setting& setting, ConfigReader& reader);
void read_kdns(const Setting& setting, ConfigReader& reader);
void read_network(const Setting& setting, std::vector<Network>& networks);
void read_log_level(const Setting& setting, log::Level& level);

// The id of a node that was given none.
inline std::string default_id(const Url& url) { return url.authority() + url.path; }

}  // namespace kvroute
