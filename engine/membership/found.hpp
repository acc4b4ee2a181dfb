#pragma once

#include <algorithm>
#include <vector>

#include "base/url.hpp"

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
inline void keep_one_address_family(std::vector<Found>& all) {
  const auto is_ipv6 = [](const Found& found) { return found.url.host.find(':') != std::string::npos; };
  if (!std::ranges::all_of(all, is_ipv6)) std::erase_if(all, is_ipv6);
}

}  // namespace kvroute
