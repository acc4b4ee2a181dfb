#pragma once

#include <cstdint>

namespace kvroute {

// What a worker's profile states beside its costs and the size of its GPUs' cache.
struct Hardware {
  static constexpr double kUsualKvBytes = 128 << 10;  // Of an 8B model in bf16.

  double kv_bytes_per_token = kUsualKvBytes;  // Over all its GPUs.
  std::uint64_t host_tokens = 0;              // Of a second cache, in host memory.
  std::uint32_t gpus = 1;
  bool is_hybrid = false;  // The simulator alone reads this and the next.
  double error = 0.2;      // The share by which its costs may be off.

  // How many times longer than usual a token's KV takes over a link, and from host memory, to which each GPU has a bus.
  double kv_scale() const { return kv_bytes_per_token / kUsualKvBytes; }
  double host_scale() const { return kv_scale() / gpus; }
  bool operator==(const Hardware&) const = default;
};

}  // namespace kvroute
