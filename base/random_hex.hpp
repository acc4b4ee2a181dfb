#pragma once

#include <string>

namespace kvroute {

// For ids that must differ, not for secrets. Thread-safe.
std::string random_hex(std::size_t digits);

}  // namespace kvroute
