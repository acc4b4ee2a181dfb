#pragma once

#include <array>
#include <string_view>

namespace kvroute::bench {

// NVIDIA's published figures for one GPU, without sparsity. A format that it cannot compute in has 0.
struct Gpu {
  std::string_view name;
  double memory_gib;
  double memory_tb_per_s;
  double tflops_16, tflops_8, tflops_4;
  double link_gb_per_s;  // To the others of its server, in one direction.
  double most_linked;    // GPUs in that server.
  bool is_measured;      // The factors were fitted to measurements on it.
};

inline constexpr auto kGpus = std::to_array<Gpu>({
    {"a100", 80, 2.04, 312, 0, 0, 300, 8, false},
    {"l40s", 45, 0.864, 362, 733, 0, 32, 8, false},
    {"h100", 80, 3.35, 989, 1979, 0, 450, 8, true},
    {"h200", 141, 4.8, 989, 1979, 0, 450, 8, true},
    {"b200", 180, 7.7, 2250, 4500, 9000, 900, 8, true},
    {"b300", 270, 7.7, 2250, 4500, 14000, 900, 8, true},
    {"gb200", 186, 8, 2500, 5000, 10000, 900, 72, true},
    {"gb300", 279, 8, 2500, 5000, 15000, 900, 72, false},
});

}  // namespace kvroute::bench
