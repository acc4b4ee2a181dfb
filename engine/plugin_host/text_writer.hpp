#pragma once

#include <algorithm>
#include <string>

#include "kvroute/strategy.h"

namespace kvroute {

// Appends what a plugin writes to `out`, up to 16 MiB.
inline kvr_writer writer_to(std::string& out) {
  return {&out, [](void* sink, kvr_str text) noexcept {
            constexpr std::size_t kMaxBytes = 16 << 20;
            auto& string = *static_cast<std::string*>(sink);
            if (text.data != nullptr) string.append(text.data, std::min(text.size, kMaxBytes - string.size()));
          }};
}

}  // namespace kvroute
