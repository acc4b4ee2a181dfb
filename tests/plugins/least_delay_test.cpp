#include "bench/model/profiles.hpp"
#include "bench/sim/runs.hpp"
#include "bench/workload/generators.hpp"
#include "fleet.hpp"

namespace kvroute {
namespace {

using namespace std::chrono_literals;

bench::Summary simulate(const std::string& workload, const StrategyChoice& strategy, const bench::Setting& setting) {
  return run_strategy(bench::generate_workload(workload, 7, 3000), setting, Catalog({}), strategy, 1);
}

double mean_ttft(const std::string& workload, const std::string& strategy, const bench::Setting& setting) {
  return simulate(workload, {strategy}, setting).ttft_ms.mean;
}

TEST(LeastDelay, finishes_replies_as_soon_as_its_rivals_on_hardware_that_it_is_not_told_of) {
  const bench::NamedProfile& moe = bench::kNamedProfiles.back();
  bench::Setting told{.load = 1.2};
  told.adopt({.cache_tokens = moe.cache_tokens, .costs = moe.costs});
  bench::Setting untold = told;
  untold.told_cost = 0;
  for (const char* workload : {"chat", "hot_prefix"}) {
    const double ours = simulate(workload, {"least_delay"}, untold).reply_ms.mean;
    for (const char* rival : {"cache_aware", "weighted_score", "lmetric"})
      EXPECT_LT(ours, 1.02 * simulate(workload, {rival}, told).reply_ms.mean) << workload << " " << rival;
  }
}

TEST(LeastDelay, an_overload_does_not_spoil_the_costs_on_which_shedding_depends) {
  const bench::Setting setting{.load = 4.5, .streamed_share = 0, .told_cost = 0};
  // Nearly half of this load can be served, and more of it once the cheaper requests are chosen.
  EXPECT_GT(run_strategy(bench::generate_workload("chat", 1, 8000), setting, Catalog({}), StrategyChoice(), 1).goodput,
            0.45);
}

TEST(LeastDelay, spreads_many_samples_of_one_warm_prompt) {
  EXPECT_LT(simulate("samples", {"least_delay"}, {.told_cost = 0}).reply_ms.mean,
            1.15 * simulate("samples", {"round_robin"}, {}).reply_ms.mean);
}

TEST(LeastDelay, spreads_them_from_the_first_burst_on) {
  const auto reply_ms = [](const char* strategy) {
    return run_strategy(bench::generate_workload("samples", 7, 65), {.told_cost = 0}, Catalog({}),
                        StrategyChoice{strategy}, 1)
        .reply_ms.mean;
  };
  EXPECT_LT(reply_ms("least_delay"), 1.15 * reply_ms("round_robin"));
}

TEST(LeastDelay, first_token_weight_decides_between_a_backlog_and_a_large_batch) {
  for (const auto& [config, expected] :
       {std::pair(R"({"first_token_weight":1})", "backlog"), {R"({"first_token_weight":1000})", "batch"}}) {
    TestFleet fleet("least_delay", config);
    fleet.worker("backlog");
    fleet.place(prompt_of(3000, 1));
    fleet.worker("batch").reported.inflight = 100;
    EXPECT_EQ(fleet.place(prompt_of(100, 2)).worker->id, expected);
  }
}

TEST(LeastDelay, beats_its_rivals_on_unequal_workers_and_cacheroute_on_knowledge) {
  const bench::Setting unequal{.load = 1.7, .slow_workers = 3};
  const double reply_ms = simulate("agents", {"least_delay"}, unequal).reply_ms.mean;
  const double first_ms = simulate("agents", {"least_delay", R"({"first_token_weight":100})"}, unequal).ttft_ms.mean;
  for (const char* rival : {"cache_aware", "weighted_score", "lmetric", "min_ttft"}) {
    const bench::Summary its = simulate("agents", {rival}, unequal);
    EXPECT_LT(reply_ms, its.reply_ms.mean) << rival;
    EXPECT_LT(first_ms, its.ttft_ms.mean) << rival;
  }
  EXPECT_LT(mean_ttft("rag", "least_delay", {}), mean_ttft("rag", "cacheroute", {}));
}

TEST(LeastDelay, copies_a_hot_prefix_in_time) {
  EXPECT_LT(mean_ttft("hot_prefix", "least_delay", {}), 1.15 * mean_ttft("hot_prefix", "cache_aware", {}));
}

TEST(LeastDelay, recovers_from_a_wrong_cache_size_or_cost) {
  const double right = mean_ttft("chat", "least_delay", {.load = 1.3});
  EXPECT_LT(mean_ttft("chat", "least_delay", {.load = 1.3, .told_cache = 0.5}), 1.1 * right);
  EXPECT_LT(mean_ttft("chat", "least_delay", {.load = 1.3, .told_cache = 2}), 1.1 * right);
  EXPECT_LT(mean_ttft("chat", "least_delay", {.load = 1.3, .told_cost = 0.33}), 1.1 * right);
}

TEST(LeastDelay, spreads_conversations_that_share_a_system_prompt_over_an_idle_fleet) {
  TestFleet fleet("least_delay");
  fleet.put(WorkerSpec{.id = "a", .costs = CostModel{.token_s = 0.7 * CostModel().token_s}});
  fleet.put(WorkerSpec{.id = "b"});
  std::map<std::string, int> conversations;
  for (std::uint64_t i = 0; i < 12; ++i) {
    Request first = prompt_of(20 * 512 + 100, 1);
    first.prompt.blocks.back() = mix(2, i);
    ++conversations[fleet.serve(first).worker->id];
  }
  EXPECT_NEAR(conversations["a"], 6, 1);
}

TEST(LeastDelay, spreads_new_prefixes_over_idle_workers_of_much_the_same_speed) {
  TestFleet fleet("least_delay");
  fleet.put(WorkerSpec{.id = "a", .costs = CostModel().slowed(0.9)});
  fleet.worker("b");
  std::string order;
  for (const std::uint64_t content : {1, 2, 1, 3, 2, 4}) order += fleet.serve(prompt_of(4000, content)).worker->id;
  EXPECT_EQ(order, "abaabb");
}

TEST(LeastDelay, avoids_a_worker_that_fails_fast_and_tries_it_again) {
  TestFleet fleet("least_delay");
  fleet.worker("broken");
  fleet.worker("busy").reported.inflight = 5;
  const auto failures_at = [&](Time now) {
    int failures = 0;
    for (int i = 0; i < 20; ++i) {
      const Leg placement = fleet.place({}, now);
      failures += placement.worker->id == "broken" ? 1 : 0;
      fleet.finish(placement.booking, placement.worker->id == "broken" ? Outcome::failed : Outcome::ok, now);
    }
    return failures;
  };
  EXPECT_EQ(failures_at(kStart), 2);
  EXPECT_EQ(failures_at(kStart + 10s), 1);
}

TEST(LeastDelay, keeps_replies_that_are_not_streamed_balanced) {
  TestFleet fleet("least_delay");
  const Worker& a = fleet.worker("a");
  fleet.worker("b").reported.inflight = 4;
  for (std::uint64_t i = 0; i < 2; ++i) {
    Request request = prompt_of(1000, i);
    request.streamed = false;
    fleet.place(request);
  }
  EXPECT_EQ(a.booked, 2);
}

TEST(LeastDelay, prefers_a_resident_adapter_and_shuns_fresh_foreign_load) {
  TestFleet fleet("least_delay");
  fleet.worker("a", {"m"});
  Worker& b = fleet.worker("b", {"m"});
  b.adapters.report({"sql"}, 2);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(fleet.serve({.model = "m:sql"}).worker->id, "b");
  b.foreign = {.requests = 20, .waiting = 10, .fresh_until = kStart};
  for (int i = 0; i < 2; ++i) EXPECT_EQ(fleet.serve({.model = "m"}).worker->id, "a");
  fleet.place({.model = "m"});
  EXPECT_EQ(fleet.serve({.model = "m"}, kStart + 1s).worker->id, "b");
}

TEST(LeastDelay, a_prompt_that_is_sent_again_stays_with_its_cache) {
  TestFleet fleet("least_delay");
  for (const char* id : {"a", "b", "c", "d"}) fleet.worker(id);
  for (int i = 0; i < 50; ++i) EXPECT_EQ(fleet.serve(prompt_of(2500, 1)).worker->id, "a");
}

TEST(LeastDelay, loads_kv_only_over_a_link_that_beats_a_prefill) {
  for (const double mbps : {100'000.0, 1000.0}) {
    TestFleet fleet("least_delay");
    fleet.put(WorkerSpec{.id = "a", .links = {{"k", {mbps, 1}}}, .control_port = 1});
    fleet.kdn({"k"}, {{"doc", 40'000}});
    EXPECT_EQ(fleet.serve(asking_for({"doc"})).load_kv, mbps > 1000);
  }
}

}  // namespace
}  // namespace kvroute
