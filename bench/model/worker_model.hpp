#pragma once

#include <deque>
#include <map>
#include <vector>

#include "bench/model/block_cache.hpp"
#include "registry/estimates/cost_model.hpp"
#include "registry/nodes/engine_state.hpp"
#include "registry/nodes/hardware.hpp"

namespace kvroute::bench {

struct Job {
  std::uint64_t id = 0;
  std::uint32_t input_tokens = 0;
  std::uint32_t output_tokens = 0;
  std::span<const std::uint64_t> blocks;         // Must last until the job ends.
  std::uint32_t loaded_tokens = 0;               // Leading tokens whose KV came from a KDN or another worker.
  std::span<const std::uint64_t> output_blocks;  // Those that its reply fills, if they are to be cached.
  std::uint64_t attempt_id = 0;
};

// What holds a request back, beside the prompt tokens of a step.
struct Scheduling {
  bool has_memory = false;      // A request pins its blocks and its output's, and waits until they fit.
  std::size_t batch_limit = 0;  // Of requests that have begun; 0 for none.
  // Of one request in one step, as vLLM's long_prefill_token_threshold; 0 for no limit.
  std::uint32_t long_prefill_tokens = 0;
  // A hit needs a Mamba state where it ends. As in vLLM, one is saved at a prompt's last block boundary, and where the
  // prompt branches off from what is cached.
  bool is_hybrid = false;
};

// A second cache, in host memory, which gets a copy of every prompt.
struct HostTier {
  std::uint64_t tokens = 0;  // 0 for none.
  double load_s = 5e-6;      // Per token, added to the step in which a request starts.
};

// The costs under which requests that are `shrink` times smaller take a `speed`th of their time.
CostModel scaled(const CostModel& costs, double shrink, double speed);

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

  WorkerModel(CostModel costs, BlockCache& cache, Scheduling scheduling = {}, HostTier host = {});

  // Makes its caches announce their changes, in the batch that is returned. Whoever sends it on empties it.
  std::shared_ptr<KvBatch> publish_events();

  void add(const Job& job) { waiting_.push_back({job}); }
  // Only between steps.
  void cancel(std::uint64_t id);
  bool has_work() const { return !waiting_.empty() || !decoding_.empty(); }
  // The leading tokens of a prompt that are in either of its caches.
  std::uint64_t held_tokens(std::span<const std::uint64_t> blocks) const {
    return std::max(cache_->held_tokens(blocks), host_ ? host_->held_tokens(blocks) : 0);
  }
  // Requests whose prefill has begun.
  std::size_t running() const { return running_; }

  // As vLLM's metrics give them, but for the size of its cache.
  EngineMetrics metrics() const {
    return {.running = static_cast<std::uint32_t>(running_),
            .waiting = static_cast<std::uint32_t>(waiting_.size() + decoding_.size() - running_),
            .hits = hits_};
  }
  // Likewise, but for the sizes of its GPU's cache and blocks.
  CacheShape shape() const { return {.host_tokens = host_tokens_, .needs_checkpoints = scheduling_.is_hybrid}; }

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

  bool start(Waiting& next);
  std::uint64_t reusable(const BlockCache& cache, const Job& job) const;
  void save_states(BlockCache& cache, const Job& job, std::uint64_t held, std::uint64_t hit) const;
  void end(const Job& job, bool is_whole);
  std::size_t own_blocks(const Job& job) const;

  CostModel costs_;
  BlockCache* cache_;
  Scheduling scheduling_;
  std::optional<BlockCache> host_;
  std::uint64_t host_tokens_;
  double host_load_s_;
  std::uint64_t loading_tokens_ = 0;  // In the step that is being scheduled.
  std::size_t running_ = 0;
  HitCounters hits_;
  std::deque<Waiting> waiting_;
  std::multimap<std::uint64_t, Job> decoding_;  // By the step at whose end it finishes.
  std::uint64_t context_tokens_ = 0;            // Of all decoding jobs.
  std::uint64_t steps_ = 0;
  StepResult result_;
};

}  // namespace kvroute::bench
