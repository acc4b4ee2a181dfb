#pragma once

#include <cmath>
#include <string>

namespace kvroute {

// The router keeps no client's key, but only its hash.
struct ClientKey {
  std::string digest;         // SHA-256, in lower-case hexadecimal.
  std::string name;           // May be empty.
  double expires = HUGE_VAL;  // In Unix seconds.

  bool operator==(const ClientKey&) const = default;
};

}  // namespace kvroute
