#pragma once

#include <deque>
#include <map>
#include <vector>

#include "bench/model/block_cache.hpp"
#include "registry/estimates/cost_model.hpp"

namespace kvroute::bench {

inline constexpr double kKvBitsPerToken = 128 * 1024 * 8;

struct Job {
  std::uint64_t id = 0;
  std::uint32_t input_tokens = 0;
  std::uint32_t output_tokens = 0;
  std::span<const std::uint64_t> blocks;  // Must last until the job ends.
  std::uint32_t loaded_tokens = 0;        // Leading tokens whose KV came from a KDN.
};

// An engine with continuous batching, chunked prefill and a prefix cache. It has no clock: it says how long each step
// takes, and its driver, simulated or live, lets that time pass.
class WorkerModel {
 public:
  struct Started {
    std::uint64_t id;
    std::uint32_t cached_tokens;
  };
  struct StepResult {
    std::vector<Started> first_tokens;
    std::vector<std::uint64_t> finished;
  };

  WorkerModel(CostModel costs, BlockCache& cache) : costs_(costs), cache_(&cache) {}

  void add(const Job& job) { waiting_.push_back({job}); }
  // Only between steps.
  void cancel(std::uint64_t id);
  bool has_work() const { return !waiting_.empty() || !decoding_.empty(); }

  // Schedules a step, and returns its length in seconds.
  double begin_step();
  // The result lasts until the next call.
  const StepResult& end_step();

 private:
  struct Waiting {
    Job job;
    bool scheduled = false;
    std::uint32_t cached = 0;
    std::uint32_t position = 0;
  };
  struct Decoding {
    std::uint64_t id;
    std::uint64_t final_context;
  };

  CostModel costs_;
  BlockCache* cache_;
  std::deque<Waiting> waiting_;
  std::multimap<std::uint64_t, Decoding> decoding_;  // By the step at whose end it finishes.
  std::uint64_t context_tokens_ = 0;                 // Of all decoding jobs.
  std::uint64_t steps_ = 0;
  StepResult result_;
};

}  // namespace kvroute::bench
