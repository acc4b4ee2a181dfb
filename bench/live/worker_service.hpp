#pragma once

#include <unordered_map>

#include "base/json.hpp"
#include "bench/live/event_publisher.hpp"
#include "bench/live/simulated_service.hpp"
#include "bench/model/worker_links.hpp"
#include "bench/workload/workload.hpp"

namespace kvroute::bench {

inline constexpr std::string_view kSimulatedModel = "simulated";

struct FleetSettings {
  std::size_t workers = 8;
  std::size_t cache_tokens = 400'000;
  CostModel costs;
  double bandwidth_mbps = 100'000;       // From a KDN.
  std::size_t incompatible_workers = 0;  // The last ones, whose KV has another dtype.
  std::uint32_t block_tokens = kBlockTokens;
  Scheduling scheduling;
  HostTier host;
  std::uint32_t stream_interval = 1;
  bool has_events = false;
  WorkerLinks::Speed links;
  std::size_t prefill_workers = 0;  // The first ones. If there are any, the connector is NIXL, and else the P2P tier.
  double kv_bytes_per_token = Hardware::kUsualKvBytes;
};

class WorkerService;

// The workers of a fleet, as they see each other. To them, a worker's port is its position here plus one.
struct Neighbours {
  std::vector<WorkerService*> workers;
  WorkerLinks links;
};

// A server that runs a WorkerModel on the real clock, and speaks of it as vLLM does.
class WorkerService final : public SimulatedService {
 public:
  // It loads KV for the documents of `workload`.
  WorkerService(io::Loop& loop, const FleetSettings& settings, const Workload& workload, zmq::context_t& sockets,
                Neighbours& neighbours);
  io::Task<> handle(http::Exchange& exchange) override;

 private:
  struct Ask;
  struct Progress;

  io::Task<> complete(http::Exchange& exchange, bool chat);
  io::Task<> stream(http::Exchange& exchange, const Ask& ask, Progress& progress);
  io::Task<> run_steps();
  io::Task<> load_kv(http::Exchange& exchange);
  // Returns when the KV that `params` asks for has come.
  Time fetch_kv(const Json& params, Job& job);
  std::string metrics() const;
  // The new blocks are those of its jobs, or of `prompts`.
  void publish(std::vector<BlockTexts> prompts);

  io::Loop& loop_;
  const Workload& workload_;
  Neighbours& neighbours_;
  std::size_t number_ = neighbours_.workers.size();
  double kdn_token_s_;
  std::uint32_t stream_interval_;
  bool has_memory_;
  std::size_t cache_blocks_;
  BlockCache cache_;
  WorkerModel model_;
  std::optional<EventPublisher> publisher_;
  std::shared_ptr<KvBatch> events_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Progress>> jobs_;
  std::uint64_t next_id_ = 0;
  std::uint64_t prompt_tokens_ = 0;
  bool stepping_ = false;
};

}  // namespace kvroute::bench
