#pragma once

#include <array>
#include <string_view>

namespace kvroute {

std::array<unsigned char, 32> sha256(std::string_view bytes);

}  // namespace kvroute
