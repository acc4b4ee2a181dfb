#pragma once

#include <unordered_map>

#include "bench/live/simulated_service.hpp"
#include "bench/model/worker_model.hpp"
#include "bench/workload/workload.hpp"

namespace kvroute::bench {

inline constexpr std::string_view kSimulatedModel = "simulated";

// A server that runs a WorkerModel on the real clock, and speaks of it as vLLM does.
class WorkerService final : public SimulatedService {
 public:
  // It loads KV for the documents of `workload`, over a link of `bandwidth_mbps`.
  WorkerService(io::Loop& loop, CostModel costs, std::size_t cache_tokens, const Workload& workload,
                double bandwidth_mbps);
  io::Task<> handle(http::Exchange& exchange) override;

 private:
  struct Ask;
  struct Progress;

  io::Task<> complete(http::Exchange& exchange, bool chat);
  io::Task<> stream(http::Exchange& exchange, const Ask& ask, Progress& progress);
  io::Task<> run_steps();
  io::Task<> load_kv(http::Exchange& exchange);
  std::string metrics() const;

  io::Loop& loop_;
  const Workload& workload_;
  double bandwidth_mbps_;
  std::size_t cache_blocks_;
  BlockCache cache_;
  WorkerModel model_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Progress>> jobs_;
  std::uint64_t next_id_ = 0;
  std::uint64_t prompt_tokens_ = 0;
  bool stepping_ = false;
};

}  // namespace kvroute::bench
