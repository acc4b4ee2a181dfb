#pragma once

#include <array>
#include <string_view>

#include "registry/estimates/cost_model.hpp"
#include "registry/nodes/hardware.hpp"

namespace kvroute::bench {

// A model on some GPUs. bench/studies/hardware.py has fitted the costs, and docs/harness.md says to what.
struct NamedProfile {
  std::string_view name;
  CostModel costs;
  std::uint64_t cache_tokens;
  Hardware hardware;
};

inline constexpr auto kNamedProfiles = std::to_array<NamedProfile>({
    {"8b-h100", {6.58e-3, 18.6e-6, 1.25e-9, 2.81e-6, 46.8e-9, 8192}, 420'000, {131'072, 0, 1}},
    {"8b-2xh100", {4.52e-3, 11.9e-6, 0.403e-9, 5.33e-6, 23.1e-9, 8192}, 970'000, {131'072, 0, 2}},
    {"70b-2xh200", {11.5e-3, 41.6e-6, 6.88e-9, 50.5e-6, 16e-9, 8192}, 560'000, {327'680, 0, 2}},
    {"70b-8xh100", {8.89e-3, 25.9e-6, 1.33e-9, 66.5e-6, 10.5e-9, 8192}, 1'500'000, {327'680, 0, 8}},
    {"moe-4xh100", {14.2e-3, 37.2e-6, 3.86e-9, 145e-6, 5.87e-9, 8192}, 270'000, {192'512, 0, 4}},
    {"moe-8xb200", {9.42e-3, 37.5e-6, 0, 260e-6, 8.01e-9, 16384}, 1'200'000, {562'176, 0, 8}},
});

}  // namespace kvroute::bench
