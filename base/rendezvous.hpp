#pragma once

#include <cmath>

#include "base/hash.hpp"

namespace kvroute {

// Weighted rendezvous hashing: a key goes to the name with the highest score. So each name gets its share of the keys,
// and a change of the weights or of the names moves no more keys than it must.
inline double rendezvous_score(std::string_view name, double weight, std::uint64_t key) {
  const double draw = (static_cast<double>(hash64(name, key) >> 12U) + 0.5) * 0x1p-52;
  return weight / -std::log(draw);
}

}  // namespace kvroute
