// Works out a worker's costs from what its model must read and compute, and what its GPUs can do.
#pragma once

#include "bench/hardware/architecture.hpp"
#include "bench/hardware/gpus.hpp"
#include "registry/nodes/nodes.hpp"

namespace kvroute::bench {

// Every cost is a sum of these, each times an amount that follows from the deployment. bench/studies/factors.py has
// fitted them, and docs/capacity.md says to what.
struct Factors {
  // How many times longer it takes than at the GPU's peak.
  double weights = 1.25, compute = 1.25, kv = 1.49, expert_weights = 1.01, expert_compute = 8.86, link = 2.33;
  // Microseconds in each step: for a layer, for one of experts, and for a layer at each doubling of the GPUs.
  double layer_us = 31.6, expert_layer_us = 56.7, sync_us = 14.2;
};

struct Deployment {
  Gpu gpu;
  double gpus = 1;  // In tensor parallelism.
  Precision precision = Precision::bf16;
  double kv_value_bytes = 2;
  double memory_share = 0.9;  // That the engine may use.
  double host_gb = 0;         // For a second cache.
};

struct Derived {
  WorkerSpec profile;
  double weights = 0, weight_bytes = 0;
  bool is_like_the_measured = false;
};

// Throws InputError if the model cannot run so.
Derived derive_profile(const Architecture& model, const Deployment& deployment, const Factors& factors = {});

}  // namespace kvroute::bench
