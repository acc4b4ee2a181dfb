#include "bench/sim/runs.hpp"
#include "bench/workload/generators.hpp"
#include "support.hpp"

namespace kvroute::bench {
namespace {

Summary run(const Workload& workload, const Setting& setting, const std::string& strategy) {
  return run_strategy(workload, setting, Catalog({}), StrategyChoice{strategy}, 1);
}

TEST(Simulator, transfers_share_their_kdns_bandwidth) {
  Workload workload;
  for (std::uint32_t i = 0; i < 2; ++i) {
    workload.documents.push_back({1024, {Document::Stored::kv, Document::Stored::absent}});
    workload.requests.push_back({.input_tokens = 10, .output_tokens = 1, .blocks = {i}, .documents = {i}});
  }
  const double rest_ms = 1 + 5 + 6 + 1e3 * CostModel().work_s(1024, 1034);
  const double transfer_ms = 1e3 * 1024 * 128 * 1024 * 8 / 1e11;
  const Summary loaded = run(workload, {.workers = 2, .incompatible_share = 0}, "round_robin");
  EXPECT_NEAR(loaded.ttft_ms.mean, rest_ms + 2 * transfer_ms, 1e-6);

  const Summary denied = run(workload, {.workers = 2, .incompatible_share = 1}, "round_robin");
  EXPECT_NEAR(denied.ttft_ms.mean, 5 + 6 + 1e3 * CostModel().work_s(0, 1034), 1e-6);
  EXPECT_EQ(denied.reuses_denied, 2);
}

TEST(Simulator, every_strategy_serves_every_workload_and_outlives_a_worker) {
  for (const char* name : {"chat", "agents", "hot_prefix", "rag"}) {
    const Workload workload = generate_workload(name, 1, 200);
    for (const std::string& strategy : Catalog({}).strategies()) {
      SCOPED_TRACE(name + (" " + strategy));
      const Summary whole = run(workload, {.slow_workers = 2, .small_workers = 1, .streamed_share = 0.7}, strategy);
      EXPECT_EQ(whole.failed + whole.strategy_faults, 0);
      EXPECT_LT(run(workload, {.fail_at = 0.3}, strategy).failed, 60);
    }
  }
}

TEST(Simulator, a_dead_workers_requests_fail) {
  const Summary summary = run(generate_workload("chat", 1, 200), {.workers = 1, .fail_at = 0.5}, "round_robin");
  EXPECT_GE(summary.failed, 100);
}

}  // namespace
}  // namespace kvroute::bench
