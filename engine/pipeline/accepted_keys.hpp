#pragma once

#include <array>
#include <atomic>

#include "base/hash.hpp"
#include "engine/http/message.hpp"

namespace kvroute {

// Hashes of the clients' credentials that workers have lately accepted. A new one may take an older one's place.
// Thread: any.
class AcceptedKeys {
 public:
  void add(const http::Headers& headers) {
    const std::uint64_t hash = hash_of(headers);
    hashes_.at(hash % kPlaces) = hash;
  }
  bool has(const http::Headers& headers) const {
    const std::uint64_t hash = hash_of(headers);
    return hashes_.at(hash % kPlaces) == hash;
  }

 private:
  static constexpr std::size_t kPlaces = 1024;

  static std::uint64_t hash_of(const http::Headers& headers) {
    return hash64(headers.find("authorization").value_or(""), hash64(headers.find("x-api-key").value_or("")));
  }

  std::array<std::atomic<std::uint64_t>, kPlaces> hashes_{};
};

}  // namespace kvroute
