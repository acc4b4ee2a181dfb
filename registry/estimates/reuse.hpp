// What is learned of a worker's cache hits, beside the size of its cache.
#pragma once

#include <algorithm>
#include <array>

#include "registry/estimates/usage.hpp"

namespace kvroute {

// How much of a reply is still cached when the next turn repeats it. That depends on the chat template, which may drop
// reasoning or print a tool call otherwise than the model wrote it.
class ReplyReuse {
 public:
  void observe(Ending ending, double share) {
    auto& [mean, samples] = by_ending_.at(static_cast<std::size_t>(ending));
    mean += std::max(1 / ++samples, 0.15) * (std::clamp(share, 0.0, 1.0) - mean);
  }
  // It is mostly all or nothing.
  double share(Ending ending) const {
    const double mean = by_ending_.at(static_cast<std::size_t>(ending)).mean;
    return mean > 0.7 ? 1 : (mean < 0.15 ? 0 : mean);
  }

 private:
  struct Mean {
    double mean = 1, samples = 0;
  };
  std::array<Mean, 2> by_ending_;
};

// The tokens of a hit that are not in the GPU's memory.
struct Offloaded {
  std::uint32_t host = 0, storage = 0;
};

// The time to load a token of KV from host memory and from storage. It starts from 25 and 5 GB/s.
class LoadCosts {
 public:
  // The scales are those of Hardware.
  LoadCosts(double host_scale, double storage_scale) : host_s_(5e-6 * host_scale), storage_s_(26e-6 * storage_scale) {}

  double seconds(Offloaded tokens) const { return tokens.host * host_s_ + tokens.storage * storage_s_; }
  // The tier that should have taken the most time is corrected.
  void observe(Offloaded tokens, double took_s) {
    constexpr double kFewestTokens = 1024;
    if (tokens.host + tokens.storage < kFewestTokens) return;
    double& token_s = tokens.host * host_s_ > tokens.storage * storage_s_ ? host_s_ : storage_s_;
    token_s = std::clamp(token_s * (0.9 + 0.1 * std::clamp(took_s / seconds(tokens), 0.0, 5.0)), 1e-7, 1e-2);
  }
  double host_token_s() const { return host_s_; }
  double storage_token_s() const { return storage_s_; }

 private:
  double host_s_, storage_s_;
};

// The predicted hits against those that the worker has reported.
struct HitAudit {
  std::uint64_t predicted_tokens = 0, reported_tokens = 0;
  std::uint64_t requests = 0;
  std::uint64_t right = 0;  // To within a block or 3%.

  void add(std::uint32_t predicted, std::uint32_t reported, std::uint32_t block_tokens) {
    predicted_tokens += predicted;
    reported_tokens += reported;
    ++requests;
    const std::uint32_t error = std::max(predicted, reported) - std::min(predicted, reported);
    if (error <= std::max<double>(block_tokens, 0.03 * reported)) ++right;
  }
};

}  // namespace kvroute
