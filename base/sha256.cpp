#include "base/sha256.hpp"

#include <openssl/sha.h>

#include <boost/algorithm/hex.hpp>

namespace kvroute {

std::array<unsigned char, 32> sha256(std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  return digest;
}

std::string sha256_hex(std::string_view bytes) {
  std::string digits;
  boost::algorithm::hex_lower(sha256(bytes), std::back_inserter(digits));
  return digits;
}

}  // namespace kvroute
