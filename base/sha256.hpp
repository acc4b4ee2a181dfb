#pragma once

#include <array>
#include <string>
#include <string_view>

namespace kvroute {

std::array<unsigned char, 32> sha256(std::string_view bytes);
// In lower case.
std::string sha256_hex(std::string_view bytes);

}  // namespace kvroute
